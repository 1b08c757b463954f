"""How a node's update combines with a field's value: `Annotated[list[str], append]`."""

import enum
import functools
import inspect
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from plait.protocol.errors import InvalidGraph


class Reducer(enum.Enum):
    replace = "replace"
    append = "append"
    merge = "merge"
    add = "add"
    local = "local"
    sensitive = "sensitive"

    def __repr__(self) -> str:
        return f"plait.{self.name}"


replace = Reducer.replace
"""A reducer: the update takes the place of the value. This is the default."""
append = Reducer.append
"""A reducer: the update is a list, whose items go on the end."""
merge = Reducer.merge
"""A reducer: the update is a dict, whose keys are set. Nested dicts are replaced, not merged."""
add = Reducer.add
"""A reducer: the update is a number, which is added to the value."""
local = Reducer.local
"""Marks a field as private to each parallel strand. Their changes are dropped at the join."""
sensitive = Reducer.sensitive
"""Marks a field as sensitive. A run that has one is published without any of its values."""


@dataclass(frozen=True, slots=True)
class Replace:
    """In an update, sets a field whatever its reducer: `{"notes": Replace([])}`."""

    value: Any


_NEEDS = {"append": "a list", "merge": "a dict", "add": "an int, a float or a Decimal"}


def choose(where: str, metadata: Iterable[object], fitting: str | None) -> str:
    """The operation that a field's metadata asks for. `fitting` is the one that its type allows."""
    asked: set[str] = set()
    for item in metadata:
        if isinstance(item, Reducer):
            asked.add(item.value)
        elif item is operator.add:
            if fitting not in ("append", "add"):
                raise InvalidGraph(
                    f"{where}: operator.add needs a list or a number; "
                    "use plait.merge for a dict, and a list with plait.append for pieces of text"
                )
            asked.add(fitting)
        elif inspect.isroutine(item) or isinstance(item, functools.partial):
            raise InvalidGraph(
                f"{where}: the function {getattr(item, '__name__', 'given')} cannot be a reducer, "
                "because a log must fold without your code; use plait.append, plait.merge or "
                "plait.add, or work out the new value in the node"
            )
    asked -= {"local", "sensitive"}
    if len(asked) > 1:
        raise InvalidGraph(f"{where} has the reducers {' and '.join(sorted(asked))}; keep one")
    op = asked.pop() if asked else "replace"
    if op not in ("replace", fitting):
        remedy = f"use plait.{fitting}" if fitting else "drop the reducer"
        raise InvalidGraph(f"{where}: {op} needs {_NEEDS[op]}; change the type, or {remedy}")
    return op
