"""The type of a call's result, as the bridge between its value and the plain log."""

import inspect
import re
from collections.abc import Awaitable, Coroutine, Hashable
from contextlib import suppress
from functools import cached_property, lru_cache
from types import NoneType, SimpleNamespace
from typing import (
    Annotated,
    Any,
    Final,
    ForwardRef,
    Literal,
    Never,
    NoReturn,
    Self,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

from typing_extensions import TypedDict

from plait.graph.callables import layers
from plait.graph.json_checks import field_schema
from plait.graph.plain import plain_data
from plait.graph.schema import StateSchema
from plait.protocol.errors import InvalidGraph, InvalidValue
from plait.protocol.values import Plain

RESULT: Final = "result"
_FIELD: Final = re.compile(rf"^(the input|its result): field '{RESULT}'")


class Returns:
    """A result is stored as a field of that type would be."""

    def __init__(self, hint: Any) -> None:
        self.is_none = hint is NoneType
        self.is_bool = bool in (hint, *get_args(hint))
        self._is_untyped = hint in (Any, object) or isinstance(hint, TypeVar)
        holder: Any = TypedDict
        self._schema = StateSchema[Any](holder("Call", {RESULT: hint}))

    @cached_property
    def json_schema(self) -> dict[str, Any]:
        schema = field_schema(self._schema.json_schema(), RESULT)
        return {key: part for key, part in schema.items() if (key, part) != ("title", "Result")}

    @property
    def is_exact(self) -> bool:
        return self._schema.is_exact(RESULT)

    def write(self, value: Any, limit: int) -> Plain:
        try:
            if self._is_untyped:
                value = plain_data({RESULT: value}, "its result", limit)[RESULT]
            return self._schema.first({RESULT: value}, limit)[0][RESULT]
        except InvalidValue as error:  # a schema speaks of a state and its fields
            why = _FIELD.sub("its result", str(error)).replace("on the field", "as the return type")
            raise InvalidValue(why) from error.__cause__

    def read(self, plain: Plain) -> Any:
        return self._schema.load({RESULT: plain})[RESULT]


_cached = lru_cache(maxsize=512, typed=True)(Returns)


def returns(hint: Any, owner: str) -> Returns:
    hint = NoneType if hint in (None, NoReturn, Never) else hint
    try:
        return _cached(hint) if _is_hashable(hint) else Returns(hint)
    except InvalidGraph as error:
        raise InvalidGraph(
            f"The result of {owner!r} cannot be stored as {hint!r:.80}. Use data: JSON's types, a "
            "pydantic model, a dataclass or a TypedDict."
        ) from error


def result_type(function: Any, owner: str) -> Any:
    """From its annotation. Without one, the result comes back in JSON's types."""
    target = layers(function)[-1]
    if inspect.isclass(target):
        return target
    hint = getattr(target, "__annotations__", {}).get("return", Any)
    if _has_text(hint):
        hint = _evaluated(hint, target, owner)
    if hint is Self and inspect.ismethod(target):
        return target.__self__ if inspect.isclass(target.__self__) else type(target.__self__)
    return get_args(hint)[-1] if get_origin(hint) in (Awaitable, Coroutine) else hint


def _has_text(hint: Any) -> bool:
    """Whether it names a type in quotes, as `list["Receipt"]` does."""
    origin, parts = get_origin(hint), get_args(hint)
    parts = () if origin is Literal else parts[:1] if origin is Annotated else parts
    return isinstance(hint, str | ForwardRef) or any(map(_has_text, parts))


def _evaluated(hint: Any, function: Any, owner: str) -> Any:
    holder = SimpleNamespace(__annotations__={RESULT: hint})
    try:
        nearby = _closed_over(function)
        return get_type_hints(holder, function.__globals__, nearby, include_extras=True)[RESULT]
    except (NameError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise InvalidGraph(
            f"The result type of {owner!r}, {hint!s:.80}, cannot be found ({error}). Define or "
            "import it at the top level of the module."
        ) from None


def _closed_over(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the flow has yet to set it
            found[name] = cell.cell_contents
    return found


def _is_hashable(hint: Hashable) -> bool:
    try:
        hash(hint)
    except TypeError:
        return False
    return True
