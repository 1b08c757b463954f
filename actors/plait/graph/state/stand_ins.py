"""The core schema of a state's class, got without changing any class of the user's.

Before Python 3.12, pydantic refuses `typing.TypedDict`. So it is shown a stand-in for each one, and
for each class that holds one, and the real classes are put back in the schema that it builds.
"""

import copy
import dataclasses
import sys
import types
import typing
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin

import typing_extensions
from pydantic import GetPydanticSchema, TypeAdapter
from typing_extensions import is_typeddict

from plait.graph.state.hints import field_hints

_MACHINERY = {"__dict__", "__weakref__", "__annotations__", "__parameters__", "__init_subclass__"}
_MACHINERY |= {"__required_keys__", "__optional_keys__", "__total__", "__abstractmethods__"}


def core_schema_of(cls: Any) -> Any:
    twins: dict[type, Any] = {}
    adapter = TypeAdapter(cls if sys.version_info >= (3, 12) else _admitted(cls, twins))
    adapter.rebuild()
    if twins:
        _put_back(adapter.core_schema, {id(twin): real for real, twin in twins.items()})
    return adapter.core_schema


def for_pydantic(hint: Any) -> Any:
    """The hint, or one that means the same and that pydantic takes on Python 3.11 too."""
    if sys.version_info >= (3, 12) or not _holds_refused(hint, set()):
        return hint
    inner, *metadata = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    return Annotated[object, GetPydanticSchema(lambda *_: core_schema_of(inner)), *metadata]


def _admitted(hint: Any, twins: dict[type, Any]) -> Any:
    if not _holds_refused(hint, set()):
        return hint
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is None:
        return twins.get(hint) or _twin(hint, twins)
    generic: Any = Union if origin is types.UnionType else _admitted(origin, twins)
    if origin is Annotated:
        return generic[_admitted(arguments[0], twins), *arguments[1:]]
    admitted = tuple(_admitted(each, twins) for each in arguments)
    return generic[admitted if len(admitted) > 1 else admitted[0]]


def _holds_refused(hint: Any, seen: set[type]) -> bool:
    if any(_holds_refused(argument, seen) for argument in get_args(hint)):
        return True
    cls = get_origin(hint) or hint
    is_record = isinstance(cls, type) and (is_typeddict(cls) or dataclasses.is_dataclass(cls))
    if not is_record or cls in seen:
        return False
    if hasattr(cls, "__get_pydantic_core_schema__") or hasattr(cls, "__pydantic_fields__"):
        return False
    seen.add(cls)
    return typing.is_typeddict(cls) or any(
        _holds_refused(inner, seen) for inner in field_hints(cls).values()
    )


def _twin(cls: Any, twins: dict[type, Any]) -> Any:
    """It is no subclass, which the user's class would get to know of."""
    hints, generic = field_hints(cls), typing.cast(Any, typing.Generic)
    parameters = getattr(cls, "__parameters__", ())
    bases: list[Any] = [generic[parameters]] if parameters else []
    if is_typeddict(cls):
        bases.insert(0, typing_extensions.TypedDict)
        # An inner Required or NotRequired wins; the key sets miss those in text annotations.
        for name, hint in hints.items():
            if name not in cls.__required_keys__ and get_origin(hint) not in (
                Required,
                NotRequired,
            ):
                hints[name] = NotRequired[hint]
    body = {"__annotations__": hints}
    twin = types.new_class(cls.__name__, tuple(bases), exec_body=lambda space: space.update(body))
    twins[cls] = twin
    for base in reversed(cls.__mro__):
        if base not in (object, dict, generic):
            for name, value in vars(base).items():
                if name not in _MACHINERY:
                    setattr(twin, name, value)
    if not typing.is_typeddict(cls):  # it tells apart the definitions in the JSON Schema
        twin.__qualname__ = cls.__qualname__
    twin.__annotations__ = {name: _admitted(hint, twins) for name, hint in hints.items()}
    if fields := getattr(cls, "__dataclass_fields__", None):
        fields = {name: copy.copy(field) for name, field in fields.items()}
        for name, field in fields.items():
            field.type = twin.__annotations__[name]
        setattr(twin, "__dataclass_fields__", fields)  # noqa: B010
    return twin


def _put_back(node: Any, real: dict[int, type]) -> None:
    if isinstance(node, dict):
        for key, value in node.items():
            if id(value) in real:
                node[key] = real[id(value)]
            else:
                _put_back(value, real)
    elif isinstance(node, list | tuple):
        for item in node:
            _put_back(item, real)
