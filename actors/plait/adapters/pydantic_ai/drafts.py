"""What a step changes in the run's deps, as data that the flow applies.

A step works on a copy of the data that belongs to the run. Anything else, such as a client or an
object that all runs share, is outside the run: the step gets the thing itself.
"""

from collections.abc import Collection
from copy import copy
from dataclasses import is_dataclass
from typing import Any, Final, get_type_hints

from pydantic import BaseModel

from plait import InvalidValue
from plait.adapters.pydantic_ai.values import read, write

Change = list[Any]  # a field, what was done to it, and with what
_WHOLE: Final = ""  # the only field of a list or a set
_ABSENT: Final[Any] = object()


def shared_by(one: Any, other: Any) -> set[int]:
    """The ids of the objects that two makings of the deps have in common."""
    if one is other:
        return {id(one)}
    ours, theirs = _fields(one), _fields(other)
    return set().union(*(_shared(ours[name], theirs.get(name)) for name in ours))


def _shared(one: Any, other: Any) -> set[int]:
    if one is other:
        return {id(one)}
    ours, theirs = _parts(one) or {}, _parts(other) or {}
    return set().union(*(_shared(ours[key], theirs.get(key)) for key in ours))


class Draft:
    """Made in the flow as it asks for a step, so that the step sees the same in any process."""

    def __init__(self, original: Any, shared: Collection[int], what: str) -> None:
        self._original, self._shared, self._what = original, shared, what
        self._before = self._copy_fields(original)

    def lend(self) -> Any:
        return self._copy_fields(self._before)

    def changes(self, lent: Any) -> list[Change]:
        """One that cannot be logged is for the flow to refuse, since the step has finished."""
        if lent is self._before:
            return []
        before, after = _fields(self._before), _fields(lent)
        pairs = {k: (before.get(k, _ABSENT), after.get(k, _ABSENT)) for k in before | after}
        return [self._change(name, *pair) for name, pair in pairs.items() if not _same(*pair)]

    def apply(self, changes: list[Change], step: str) -> None:
        for name, verb, plain in changes:
            where = f"{self._what}.{name}".rstrip(".")
            if verb == "refuse":
                raise InvalidValue(
                    f"{step!r} changed {where} to something that cannot be logged ({plain}). Give "
                    "the field an exact type, or keep the value in an object that all runs share."
                )
            now = _fields(self._original).get(name, _ABSENT)
            before = _fields(self._before).get(name, _ABSENT)
            value = _ABSENT if verb == "delete" else read(self._hint(name), plain)
            if verb == "add" and isinstance(now, list):
                now.extend(value)
            elif verb == "add" and isinstance(now, set | dict) and _can_add(value, before, now):
                now.update(value)
            elif verb != "add" and _same(before, now):
                _assign(self._original, name, value)
            else:
                raise InvalidValue(
                    f"{step!r} and a step beside it both changed {where}, so one change would be "
                    "lost. Declare the tool with sequential=True, or append to a list."
                )

    def _change(self, name: str, before: Any, after: Any) -> Change:
        if after is _ABSENT:
            return [name, "delete", None]
        added = _added(before, after)
        try:
            if not isinstance(name, str):
                raise InvalidValue("its key is not text")
            plain = write(self._hint(name), added or after)
        except InvalidValue as error:
            return [str(name), "refuse", str(error)]
        return [name, "add" if added else "set", plain]

    def _hint(self, name: str) -> Any:
        try:
            return get_type_hints(type(self._original)).get(name, Any)
        except NameError:
            return Any

    def _copy_fields(self, value: Any) -> Any:
        if id(value) in self._shared or _parts(value) is not None or not _fields(value):
            return self._copy(value)
        made = copy(value)
        vars(made).update({name: self._copy(each) for name, each in _fields(value).items()})
        return made

    def _copy(self, value: Any) -> Any:
        if id(value) in self._shared or (parts := _parts(value)) is None:
            return value
        made = copy(value)
        for key, part in parts.items():
            if (own := self._copy(part)) is not part:
                _put(made, key, own)
        return made


def _parts(value: Any) -> dict[Any, Any] | None:
    """None for anything but data that can be changed in place."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return dict(enumerate(value))
    if isinstance(value, set):
        return {each: None for each in value}  # noqa: C420
    if isinstance(value, BaseModel):
        return vars(value)
    if is_dataclass(value) and not isinstance(value, type):
        return {name: getattr(value, name, None) for name in value.__dataclass_fields__}
    return None


def _fields(value: Any) -> dict[Any, Any]:
    """The deps themselves may also be of a plain class."""
    if isinstance(value, list | set):
        return {_WHOLE: value}
    if (parts := _parts(value)) is not None:
        return parts
    return {} if callable(value) else getattr(value, "__dict__", {})


def _same(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    ours, theirs = _parts(one), _parts(other)
    if ours is None or theirs is None:
        return (one == other) is True
    return ours.keys() == theirs.keys() and all(_same(ours[key], theirs[key]) for key in ours)


def _added(before: Any, after: Any) -> Any:
    """Only this is logged of a collection that grows, so storage stays linear."""
    if type(before) is not type(after):
        return None
    if type(after) is list and _same(before, after[: len(before)]):
        return after[len(before) :]
    if type(after) is set and before <= after:
        return after - before
    if type(after) is dict and before.keys() <= after.keys():
        return {k: each for k, each in after.items() if not _same(before.get(k, _ABSENT), each)}
    return None


def _can_add(value: Any, before: Any, now: Any) -> bool:
    keys = value if isinstance(now, dict) else ()
    return all(_same(before.get(key, _ABSENT), now.get(key, _ABSENT)) for key in keys)


def _assign(holder: Any, name: str, value: Any) -> None:
    if isinstance(holder, list | set):
        holder.clear()
        (holder.extend if isinstance(holder, list) else holder.update)(value)
    elif value is _ABSENT:
        del _fields(holder)[name]
    else:
        _put(holder, name, value)


def _put(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, dict | list):
        holder[key] = value
    else:
        object.__setattr__(holder, key, value)  # it may be frozen
