"""Plain data from Python values whose declared type is not at hand."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from plait.protocol.values import Plain


def to_plain(value: Any) -> Plain:
    """The form in which a field of the value's own type stores it. ValueError if there is none."""
    if value is None or type(value) in (str, int, bool, float):
        return value
    if isinstance(value, Enum):
        return to_plain(value.value)
    if isinstance(value, RootModel):
        return to_plain(value.root)
    if (fields := fields_of(value)) is not None:
        return {_key(key): to_plain(item) for key, item in fields.items()}
    if isinstance(value, list | tuple | deque):
        return [to_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return in_order([to_plain(item) for item in value])
    if isinstance(value, Iterator) or hasattr(value, "get_secret_value"):
        raise ValueError(f"a {type(value).__name__} cannot be stored")
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="constants")


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The contents of a mapping, a model or a dataclass, one level deep."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        named = {name: getattr(value, name) for name in type(value).model_fields}
        return named | (value.model_extra or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    return None


def in_order(items: list[Plain]) -> list[Plain]:
    """The members of a set, in the same order in every process."""
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


def _key(key: Any) -> str:
    if type(key) is str:
        return key
    return str(next(iter(to_jsonable_python({key: None}, bytes_mode="base64"))))
