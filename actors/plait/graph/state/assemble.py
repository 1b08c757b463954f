"""A state made from fields that are already valid, just as validating it whole would make it."""

import dataclasses
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from pydantic import BaseModel
from typing_extensions import is_typeddict

Assembler = Callable[[dict[str, Any]], Any]


def assembler(cls: Any, fields: Collection[str]) -> Assembler | None:
    """None if the class derives fields of its own."""
    if is_typeddict(cls):
        return dict
    if issubclass(cls, BaseModel):
        return partial(_fill_model, cls)
    stores_all = {field.name for field in dataclasses.fields(cls)} == set(fields)
    return partial(_fill, cls) if stores_all else None


def _fill(cls: type, values: dict[str, Any]) -> Any:
    instance: Any = object.__new__(cls)
    for name, value in values.items():
        object.__setattr__(instance, name, value)
    return instance


def _fill_model(cls: type[BaseModel], values: dict[str, Any]) -> Any:
    bookkeeping: dict[str, Any] = {
        "__pydantic_fields_set__": set(values),
        "__pydantic_extra__": {} if cls.model_config.get("extra") == "allow" else None,
        "__pydantic_private__": None,
    }
    instance = _fill(cls, values | bookkeeping)
    if cls.__pydantic_post_init__:
        instance.model_post_init(None)
    return instance
