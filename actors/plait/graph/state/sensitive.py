"""Fields marked `sensitive`, and keeping their values out of a shape, which every export has."""

import dataclasses
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import is_typeddict

from plait.graph.reducers import sensitive
from plait.graph.state.hints import field_hints

_BY_NAME = ("properties", "patternProperties", "$defs")


def is_sensitive(hint: Any, seen: set[Any]) -> bool:
    """Whether the marker is anywhere in this type, however deep."""
    if hint is sensitive:
        return True
    inner = list(get_args(hint))
    cls = get_origin(hint) or hint
    if hasattr(cls, "__supertype__"):  # a NewType
        inner.append(cls.__supertype__)
    elif type(cls).__name__ == "TypeAliasType" and cls not in seen:
        seen.add(cls)
        inner.append(cls.__value__)
    elif isinstance(cls, type) and _has_fields(cls) and cls not in seen:
        seen.add(cls)
        try:
            inner += field_hints(cls).values()
        except NameError:  # pydantic found a name that is out of reach here
            return any("sensitive" in str(each) for each in cls.__annotations__.values())
    return any(is_sensitive(each, seen) for each in inner)


def _has_fields(cls: type) -> bool:
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    is_record = issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls) or is_typeddict(cls)
    return is_record or is_named_tuple


def without_values(schema: Any) -> Any:
    """A JSON Schema with no defaults and no examples."""
    if isinstance(schema, list):
        return [without_values(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        if key in _BY_NAME:
            kept[key] = {name: without_values(each) for name, each in value.items()}
        elif key in ("const", "enum"):
            kept[key] = value
        elif key not in ("default", "examples"):
            kept[key] = without_values(value)
    return kept
