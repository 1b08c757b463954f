"""A step works on a draft of the run's data. What it changes is logged, and the flow applies that.

Data is what containers, dataclasses and models hold. Anything else, such as a client, is a handle
to the outside, and a draft has the very same one.
"""

import copy
import dataclasses
import operator
from collections import deque
from collections.abc import Iterator, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any, Final

from plait import InvalidValue
from plait.adapters.values import decode, encode, is_record, is_scalar, is_secret

Change = list[Any]  # a path, a verb and a value

_SEQUENCES: Final = (list, deque)
_CONTAINERS: Final = (dict, list, deque, set, tuple)
_ABSENT: Final = object()


class Data:
    """Which objects of a context are the run's own. `other` is the same context, made again."""

    def __init__(self, context: Any, other: Any) -> None:
        self._root = type(context)
        self._shared: dict[int, Any] = {}  # they outlive the run, so a change to them is an effect
        self._compare(context, other, set())

    def owns(self, value: Any) -> bool:
        if id(value) in self._shared or is_scalar(value):
            return False
        if _is_data(value):
            return True
        return _has_attributes(value) and (type(value) is self._root or _is_all_data(value, set()))

    def can_change(self, value: Any, depth: int = 0) -> bool:
        """Whether it holds data that one step might read and another write."""
        if not self.owns(value):
            return False
        if isinstance(value, (dict, set, *_SEQUENCES)) or depth > 8:
            return True
        parts = _parts(value).values()
        if not _is_frozen(value) and (not parts or any(map(is_scalar, parts))):
            return True
        return any(self.can_change(part, depth + 1) for part in parts)

    def outline(self, context: Any) -> list[Any]:
        """Of a context that is data, but not the run's own. It differs once that has changed."""
        if id(context) not in self._shared or not _is_data(context):
            return []
        public = (part for key, part in _parts(context).items() if not str(key).startswith("_"))
        return [outline_of(part) for part in public]

    def _compare(self, one: Any, other: Any, seen: set[int]) -> None:
        if is_scalar(one) or id(one) in seen:
            return
        seen.add(id(one))
        if one is other:
            self._shared[id(one)] = one
        elif type(one) is type(other) and (_is_data(one) or _has_attributes(one)):
            others = _parts(other)
            for key, part in _parts(one).items():
                self._compare(part, others.get(key), seen)


class Draft:
    """Of a list of values. `names` are what an error calls them."""

    def __init__(
        self, data: Data, original: list[Any], names: Sequence[str] = ("context",)
    ) -> None:
        self._data, self._original, self._names = data, original, names
        self._copies: dict[int, Any] = {}  # by the id of their originals
        self._kept: list[Any] = []  # so that no other object takes the id of one
        self.value: list[Any] = self._copy(original)

    def changes(self) -> list[Change]:
        """Raises `InvalidValue`, to follow the step's name, for one that cannot be logged."""
        changes = []
        for path, verb, value in self._compare(self._original, self.value, [], set()):
            try:
                changes.append([encode(path), verb, encode(value)])
            except InvalidValue as error:
                raise InvalidValue(f"changed {self._place(path)}. {error}") from None
        return changes

    def conflict(self, change: Change) -> str | None:
        """The place of a change, if the original has changed there since this draft was made."""
        path, verb = decode(change[0]), change[1]
        now, then = self._original, self.value
        for depth, key in enumerate(path, 1):
            now, then = _parts(now).get(key, _ABSENT), _parts(then).get(key, _ABSENT)
            is_replaced = verb != "add" and depth == len(path)
            if not (self._same(now, then) if is_replaced else self._is_copy(then, now)):
                return self._place(path)
        return None

    def _place(self, path: list[Any]) -> str:
        name = self._names[path[0]] if path[0] < len(self._names) else "its argument"
        return ".".join(map(str, [name, *path[1:]]))

    def _is_copy(self, new: Any, old: Any) -> bool:
        return id(old) in self._copies and new is self._copies[id(old)]

    def _same(self, one: Any, other: Any, within: tuple[int, ...] = ()) -> bool:
        if one is other or type(one) is not type(other) or id(one) in within:
            return type(one) is type(other)
        if not self._data.owns(one):
            return is_scalar(one) and repr(one) == repr(other)
        if isinstance(one, set):
            return bool(one == other)
        ours, theirs, within = _parts(one), _parts(other), (*within, id(one))
        return ours.keys() == theirs.keys() and all(
            self._same(part, theirs[key], within) for key, part in ours.items()
        )

    def _copy(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if not self._data.owns(value):
            return value
        self._kept.append(value)
        if isinstance(value, tuple):
            twin: Any = tuple.__new__(type(value), map(self._copy, value))
            return self._copies.setdefault(id(value), twin)
        twin = self._copies[id(value)] = copy.copy(value)
        for key, part in _parts(value).items():
            if (copied := self._copy(part)) is not part:
                _put(twin, key, copied)
        return twin

    def _compare(self, old: Any, new: Any, path: list[Any], seen: set[int]) -> Iterator[Change]:
        if id(new) in seen:
            return
        seen.add(id(new))
        if isinstance(old, set):
            if new != old:
                yield [path, "add", new - old] if new > old else [path, "be", new]
            return
        before, after = _parts(old), _parts(new)
        if isinstance(old, _SEQUENCES) and len(new) < len(old):
            yield [path, "be", list(new)]
            return
        for key, was in before.items():
            if key not in after:
                yield [[*path, key], "delete", None]
            elif self._continues(now := after[key], was):
                yield from self._compare(was, now, [*path, key], seen)
            elif not self._same(was, now):
                yield [[*path, key], "set", now]
        added = {key: part for key, part in after.items() if key not in before}
        if added and isinstance(old, _SEQUENCES):
            yield [path, "add", list(added.values())]
        else:
            yield from ([[*path, key], "set", now] for key, now in added.items())

    def _continues(self, new: Any, old: Any) -> bool:
        """Whether it is the draft's copy, or a list made as by `items = items + [item]`."""
        if id(old) not in self._copies:
            return False
        if type(old) is type(new) is list and new is not self._copies[id(old)]:
            kept = [self._copies.get(id(item), item) for item in old]
            return len(new) >= len(old) and all(map(operator.is_, kept, new))
        return new is self._copies[id(old)]


def apply(root: list[Any], change: Change) -> None:
    (path, verb, data), target = change, root
    keys, value = decode(path), decode(data)
    for key in keys if verb in ("add", "be") else keys[:-1]:
        target = target[key] if isinstance(target, _CONTAINERS) else getattr(target, key)
    if verb == "set":
        _put(target, keys[-1], value)
    elif verb == "delete" and isinstance(target, dict):
        del target[keys[-1]]
    elif verb == "delete":
        delattr(target, keys[-1])
    else:
        if verb == "be":
            target.clear()
        (target.update if isinstance(target, set) else target.extend)(value)


def outline_of(value: Any) -> Any:
    """Cheap to take, and equal for as long as it and its members are the same objects."""
    members = value.values() if isinstance(value, dict) else value
    every = [value, *members] if isinstance(value, _CONTAINERS) else [value]
    return [each if is_scalar(each) else id(each) for each in every]


def _is_data(value: Any) -> bool:
    return isinstance(value, (*_CONTAINERS, SimpleNamespace)) or is_record(value)


def _has_attributes(value: Any) -> bool:
    is_code = callable(value) or isinstance(value, ModuleType)
    return not (is_code or is_secret(value)) and bool(hasattr(value, "__dict__") or _slots(value))


def _is_all_data(value: Any, seen: set[int]) -> bool:
    """An object of an ordinary class is data, unless it holds a handle."""
    if is_scalar(value) or id(value) in seen:
        return True
    seen.add(id(value))
    kind: Any = type(value)
    is_ordinary = _has_attributes(value) and kind.__new__ is object.__new__
    parts = _parts(value).values() if _is_data(value) or is_ordinary else None
    return parts is not None and all(_is_all_data(part, seen) for part in parts)


def _is_frozen(value: Any) -> bool:
    if dataclasses.is_dataclass(value):
        return bool(getattr(value, "__dataclass_params__").frozen)  # noqa: B009
    return isinstance(value, tuple) or bool(getattr(value, "model_config", {}).get("frozen"))


def _slots(value: Any) -> list[str]:
    declared = (vars(kind).get("__slots__", ()) for kind in type(value).__mro__)
    names = (name for each in declared for name in ([each] if isinstance(each, str) else each))
    return [name for name in names if not name.startswith("__") and hasattr(value, name)]


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, _CONTAINERS):
        return {} if isinstance(value, set) else dict(enumerate(value))
    parts = {name: getattr(value, name) for name in _slots(value)}
    for holder in ("__dict__", "__pydantic_extra__", "__pydantic_private__"):
        parts |= getattr(value, holder, None) or {}
    return parts


def _put(target: Any, key: Any, value: Any) -> None:
    if isinstance(target, (dict, *_SEQUENCES)):
        target[key] = value
    elif hasattr(target, "__pydantic_extra__") and key not in vars(target):
        setattr(target, key, value)
    else:
        object.__setattr__(target, key, value)  # the step's own assignment has been checked
