"""Making many private copies of one typed value, faster than it can be validated again."""

import dataclasses
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import repeat
from operator import call, itemgetter, setitem
from types import MemberDescriptorType, NoneType
from typing import Any, Final
from uuid import UUID

from pydantic import BaseModel

_IMMUTABLE: Final = frozenset(
    {str, int, float, bool, NoneType, bytes, Decimal, UUID, date, datetime, time, timedelta}
)


class CannotCopy(Exception):
    """The value holds an object whose workings are not known."""


class Mould:
    """A value taken apart. A copy makes each mutable part anew, and links them up again.

    Both passes are flat, so they run in C. A mould never changes, and gives out no part of its own.
    """

    def __init__(self, value: Any) -> None:
        parts = _Parts()
        parts.add(value)
        self._makers = parts.makers
        self._setters, parents, self._keys, children = (
            zip(*parts.links, strict=True) if parts.links else [()] * 4
        )
        # With fewer than two indexes, itemgetter gives no tuple.
        self._parents, self._children = itemgetter(*parents, 0, 0), itemgetter(*children, 0, 0)

    def __len__(self) -> int:
        return len(self._makers)

    def copy(self) -> Any:
        made = list(map(call, self._makers))
        links = map(call, self._setters, self._parents(made), self._keys, self._children(made))
        deque(links, maxlen=0)
        return made[0]


class _Parts:
    def __init__(self) -> None:
        self.makers: list[Callable[[], Any]] = []
        self.links: list[tuple[Any, int, Any, int]] = []  # setter, parent, key, child
        self._places: dict[int, int] = {}
        self._attributes: dict[type, list[str]] = {}

    def add(self, value: Any) -> int:
        """The place of `value` among the makers."""
        if id(value) in self._places:
            return self._places[id(value)]
        place = self._places[id(value)] = len(self.makers)
        kind = type(value)
        if _is_immutable(value):
            self.makers.append(repeat(value).__next__)
        elif kind is list or (kind in (dict, set) and all(map(_is_immutable, value))):
            shell = value.copy()
            self.makers.append(shell.copy)
            for key, item in value.items() if kind is dict else enumerate(value):
                if not _is_immutable(item):
                    shell[key] = None
                    self.links.append((setitem, place, key, self.add(item)))
        else:
            if kind not in self._attributes:
                self._attributes[kind] = _attributes(kind)
            self.makers.append(partial(object.__new__, kind))
            for name in self._attributes[kind]:
                if hasattr(value, name):
                    child = self.add(getattr(value, name))
                    self.links.append((object.__setattr__, place, name, child))
        return place


def _is_immutable(value: Any) -> bool:
    kind = type(value)
    if kind in _IMMUTABLE or issubclass(kind, Enum):
        return True
    return kind in (tuple, frozenset) and all(map(_is_immutable, value))


def _attributes(cls: Any) -> list[str]:
    """Where an instance keeps its data, if it is a model or dataclass that is only data."""
    if issubclass(cls, BaseModel):
        only_data = not (cls.__pydantic_post_init__ or cls.__pydantic_custom_init__)
    else:
        only_data = dataclasses.is_dataclass(cls) and not hasattr(cls, "__post_init__")
    if not only_data or cls.__new__ is not object.__new__:
        raise CannotCopy
    members = (each for base in cls.__mro__ for each in vars(base).items())
    return ["__dict__", *(name for name, each in members if type(each) is MemberDescriptorType)]
