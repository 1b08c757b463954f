"""Ids for messages that are the same on every replay.

LangChain draws an id for each message that is made, and `add_messages` for each that has none. If
that happens in a step, the id is logged. If it happens in the flow, it is replaced here.
"""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, Final
from uuid import NAMESPACE_OID, UUID, uuid5

from langchain_core.messages import BaseMessage
from langgraph.types import Overwrite

_AUTOMATIC: Final = "lc_"  # LangChain compares messages without such ids


class MessageIds:
    def __init__(self, seed: str) -> None:
        self._seed = seed
        self._settled: set[str | None] = {None}

    def logged(self, plain: Any) -> None:
        if type(plain) is dict:
            if type(id := plain.get("id")) is str:
                self._settled.add(id)
            plain = list(plain.values())
        for each in plain if type(plain) is list else ():
            self.logged(each)

    def series(self, name: str) -> Iterator[UUID]:
        return (uuid5(NAMESPACE_OID, f"{self._seed} {name} {number}") for number in count())

    def settle(self, value: Any, series: Iterator[UUID]) -> None:
        """In place, for a channel's value or for what is written to it."""
        for message in self._unsettled([value]):
            id = str(message.id)
            if _is_drawn(id.removeprefix(_AUTOMATIC)):
                message.id = _AUTOMATIC * id.startswith(_AUTOMATIC) + str(next(series))
            self._settled.add(message.id)

    def _unsettled(self, values: Iterable[Any]) -> Iterator[BaseMessage]:
        for each in values:
            if BaseMessage in type(each).__mro__:  # pydantic's `isinstance` is slow
                if each.id not in self._settled:
                    yield each
            elif type(each) is list or type(each) is tuple:
                yield from self._unsettled(each)
            elif type(each) is dict:
                yield from self._unsettled(each.values())
            elif type(each) is Overwrite:
                yield from self._unsettled([each.value])


def _is_drawn(id: str) -> bool:
    try:
        return UUID(id).version == 4
    except ValueError:
        return False
