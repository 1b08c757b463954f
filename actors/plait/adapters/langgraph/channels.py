"""A graph's channels for one invocation: they start from what a chat has kept, and replay alike."""

from collections.abc import Callable, Iterator, Sequence
from operator import is_
from typing import Any, Self
from uuid import UUID

from langgraph.channels import BaseChannel, DeltaChannel
from langgraph.channels.transcript import TranscriptChannel

from plait.adapters.langgraph.message_ids import MessageIds
from plait.adapters.langgraph.private import MISSING, with_message_ids

Channel = BaseChannel[Any, Any, Any]


class Replayable(Channel):
    def __init__(self, inner: Channel, ids: MessageIds, series: Iterator[UUID]) -> None:
        super().__init__(inner.typ, inner.key)
        self._inner, self._ids, self._series = inner, ids, series

    def update(self, values: Sequence[Any]) -> bool:
        if all(each is None for each in values):  # as in the channels that are edges
            return self._inner.update(values)
        values = [with_message_ids(self._inner, each, next(self._series)) for each in values]
        self._ids.settle(values, self._series)
        old = self._items()
        changed = self._inner.update(values)
        new = self._items()  # among which a reducer of the user's own may have made messages
        self._ids.settle(new[len(old) - 1 :] if all(map(is_, old, new)) else new, self._series)
        return changed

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
