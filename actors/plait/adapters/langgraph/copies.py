"""Copies of the flow's values for its steps, which must not change the flow's own.

A deep copy of a long conversation would cost more than the step. So a message's copy is kept, and
is used again for as long as it equals the message.
"""

import dataclasses
from collections import deque
from collections.abc import Sequence
from copy import copy
from functools import partial
from itertools import takewhile
from operator import is_not
from typing import Any, Final

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from pydantic import BaseModel

_ATOMS: Final = frozenset({str, int, float, bool, type(None)})


class Copies:
    def __init__(self) -> None:
        self._twins: dict[int, BaseMessage] = {}  # by the id of the message
        self._originals: dict[int, BaseMessage] = {}  # kept alive, so that no id is reused

    def of(self, value: Any) -> Any:
        """What is no data, such as a client, is shared."""
        kind = type(value)
        if kind in _ATOMS:
            return value
        if (kept := self._twins.get(id(value))) is not None and _alike([kept], [value]):
            return kept
        if kind is list:
            known = list(takewhile(partial(is_not, None), map(self._twins.get, map(id, value))))
            known = known if known and _alike(known, value[: len(known)]) else []
            return [*known, *map(self.of, value[len(known) :])]
        if kind is tuple:
            return tuple(map(self.of, value))
        if isinstance(value, dict):
            twin: Any = copy(value)
            for key, item in value.items():
                twin[key] = self.of(item)
            return twin
        if (fields := fields_of(value)) is None:
            return copy(value) if isinstance(value, set | deque | bytearray) else value
        twin = copy(value)
        for name, item in fields.items():
            object.__setattr__(twin, name, self.of(item))
        if isinstance(value, BaseMessage):
            self._originals[id(value)], self._twins[id(value)] = value, twin
        return twin


def fields_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Runnable):
        return None
    if isinstance(value, BaseModel):
        return vars(value)
    if dataclasses.is_dataclass(type(value)):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return None


def same(one: Any, other: Any) -> bool:
    """Unlike `==`, it copes with arrays, and with classes that define no equality."""
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if type(one) is list or type(one) is tuple:
        if one and isinstance(one[0], BaseMessage) and _alike(one, other):
            return True
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    fields = fields_of(one)
    return _equal(one, other) if fields is None else same(fields, fields_of(other))


def _alike(messages: Sequence[Any], others: Sequence[Any]) -> bool:
    """By their fields, with no Python code for each message."""
    try:
        return _equal(list(map(vars, messages)), list(map(vars, others)))
    except TypeError:
        return False


def _equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except (ValueError, TypeError, RuntimeError):
        return False
