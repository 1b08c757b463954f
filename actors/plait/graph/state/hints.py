"""Reading the annotations of a state's class."""

import types
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import ReadOnly, get_type_hints


def field_hints(cls: Any) -> dict[str, Any]:
    """Each field's annotation, with its metadata."""
    if isinstance(cls, type) and issubclass(cls, BaseModel):
        return {name: field.rebuild_annotation() for name, field in cls.model_fields.items()}
    return get_type_hints(get_origin(cls) or cls, include_extras=True)


def unwrap(hint: Any) -> tuple[Any, list[object]]:
    """The type inside `Annotated`, `NotRequired`, `| None` and aliases, and the metadata met."""
    metadata: list[object] = []
    while True:
        origin, arguments = get_origin(hint), get_args(hint)
        present = [argument for argument in arguments if argument is not types.NoneType]
        if origin in (Annotated, Required, NotRequired, ReadOnly):
            hint = arguments[0]
            metadata += arguments[1:]
        elif origin in (Union, types.UnionType) and len(present) == 1:
            hint = present[0]
        elif type(hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        else:
            return hint, metadata
