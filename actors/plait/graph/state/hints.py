"""Reading the annotations of a state's class."""

import dataclasses
import sys
import types
import typing
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin

import typing_extensions
from pydantic import BaseModel, GetCoreSchemaHandler
from typing_extensions import ReadOnly, get_type_hints, is_typeddict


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


def admit_typed_dicts(hint: Any, seen: set[int]) -> None:
    """Before Python 3.12, pydantic refuses `typing.TypedDict`: give each one found a stand-in."""
    if sys.version_info >= (3, 12) or id(hint) in seen:
        return
    for argument in get_args(hint):
        admit_typed_dicts(argument, seen)
    cls = get_origin(hint) or hint
    if id(cls) not in seen and (is_typeddict(cls) or dataclasses.is_dataclass(cls)):
        seen.add(id(cls))
        if hasattr(cls, "__get_pydantic_core_schema__") or hasattr(cls, "__pydantic_fields__"):
            return
        hints = field_hints(cls)
        for inner in hints.values():
            admit_typed_dicts(inner, seen)
        if typing.is_typeddict(cls):
            _give_stand_in(cls, hints)


def _give_stand_in(cls: Any, hints: dict[str, Any]) -> None:
    # An inner Required or NotRequired wins; the class's key sets miss those in text annotations.
    fields = {
        name: hint
        if name in cls.__required_keys__ or get_origin(hint) in (Required, NotRequired)
        else NotRequired[hint]
        for name, hint in hints.items()
    }
    parameters = getattr(cls, "__parameters__", ())
    generic: Any = typing.Generic
    bases = (typing_extensions.TypedDict, *([generic[parameters]] if parameters else []))
    body = {"__annotations__": fields, "__module__": cls.__module__, "__doc__": cls.__doc__}
    twin: Any = types.new_class(cls.__name__, bases, exec_body=lambda space: space.update(body))
    if hasattr(cls, "__pydantic_config__"):
        twin.__pydantic_config__ = cls.__pydantic_config__

    def core_schema(source: Any, handler: GetCoreSchemaHandler) -> Any:
        return handler.generate_schema(twin[get_args(source)] if get_args(source) else twin)

    cls.__get_pydantic_core_schema__ = staticmethod(core_schema)
