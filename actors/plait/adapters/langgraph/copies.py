"""Copies of the flow's values for its steps, which must not change the flow's own.

A deep copy of a long conversation would cost more than the step. So a message's copy is kept, and
is used again for as long as it equals the message.
"""

import dataclasses
from collections import deque
from copy import copy
from typing import Any, Final

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from pydantic import BaseModel

_ATOMS: Final = frozenset({str, int, float, bool, type(None)})


class Copies:
    def __init__(self) -> None:
        self._messages: dict[int, tuple[BaseMessage, BaseMessage]] = {}

    def of(self, value: Any) -> Any:
        """What is no data, such as a client, is shared."""
        if (kept := self._messages.get(id(value))) and _equal(vars(kept[1]), vars(value)):
            return kept[1]
        kind = type(value)
        if kind in _ATOMS:
            return value
        if kind is list or kind is tuple:
            return kind(map(self.of, value))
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
            self._messages[id(value)] = value, twin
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
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if hasattr(one, "__pydantic_fields_set__") and _equal(vars(one), vars(other)):
        return True
    fields = fields_of(one)
    return _equal(one, other) if fields is None else same(fields, fields_of(other))


def _equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except (ValueError, TypeError, RuntimeError):
        return False
