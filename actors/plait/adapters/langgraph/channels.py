"""A graph's channels for one invocation: they start from what a chat has kept, and replay alike."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import is_
from typing import Any, Self
from uuid import UUID

from langgraph.channels import BaseChannel, DeltaChannel, LastValue
from langgraph.channels.transcript import TranscriptChannel

from plait.adapters.langgraph.copies import same
from plait.adapters.langgraph.message_ids import MessageIds
from plait.adapters.langgraph.private import MISSING, with_message_ids
from plait.adapters.langgraph.session import Unsupported

Channel = BaseChannel[Any, Any, Any]


@dataclass(frozen=True)
class InPlace:
    """A write that stands for a node's having changed the channel's value itself."""

    value: Any


class Replayable(Channel):
    def __init__(self, inner: Channel, ids: MessageIds, series: Iterator[UUID]) -> None:
        super().__init__(inner.typ, inner.key)
        self._inner, self._ids, self._series = inner, ids, series

    def update(self, values: Sequence[Any]) -> bool:
        if all(each is None for each in values):  # as in the channels that are edges
            return self._inner.update(values)
        if changed := [each.value for each in values if type(each) is InPlace]:
            self._replace(changed)
            values = [each for each in values if type(each) is not InPlace]
        values = [with_message_ids(self._inner, each, next(self._series)) for each in values]
        self._ids.settle(values, self._series)
        old = self._items()
        is_updated = self._inner.update(values) or bool(changed)
        new = self._items()  # among which a reducer of the user's own may have made messages
        self._ids.settle(new[len(old) - 1 :] if all(map(is_, old, new)) else new, self._series)
        return is_updated

    def _replace(self, values: list[Any]) -> None:
        if not all(same(each, values[0]) for each in values):
            raise Unsupported(
                f"Nodes that ran side by side changed {self.key!r} in place. Have each return its "
                "change, and give the field a reducer."
            )
        self._inner = self._inner.from_checkpoint(values[0])

    def holds(self, value: Any) -> bool:
        return self.is_available() and self.get() is value and self.checkpoint() is value

    @property
    def is_last_value(self) -> bool:
        return type(self._inner) is LastValue

    def _items(self) -> list[Any]:
        value = self.get() if self.is_available() else None
        return [None, *value] if type(value) is list else [value]

    def checkpoint(self) -> Any:
        """Two kinds of channel would leave their value to a checkpointer."""
        is_partial = isinstance(self._inner, DeltaChannel | TranscriptChannel)
        return self.get() if is_partial else self._inner.checkpoint()

    def twin(self, copy: Callable[[Any], Any]) -> Channel:
        """For a step, which may change it."""
        value = self.checkpoint()
        return self._inner.copy() if value is MISSING else self._inner.from_checkpoint(copy(value))

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return self  # LangGraph has no checkpointer here, so it asks for the empty channel

    def copy(self) -> Self:
        return type(self)(self._inner.copy(), self._ids, self._series)

    def get(self) -> Any:
        return self._inner.get()

    def is_available(self) -> bool:
        return self._inner.is_available()

    def consume(self) -> bool:
        return self._inner.consume()

    def finish(self) -> bool:
        return self._inner.finish()

    @property
    def ValueType(self) -> Any:
        return self._inner.ValueType

    @property
    def UpdateType(self) -> Any:
        return self._inner.UpdateType
