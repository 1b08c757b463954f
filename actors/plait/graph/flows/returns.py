"""The type of a call's result, as the bridge between its value and the plain log."""

import inspect
from collections.abc import Awaitable, Coroutine, Hashable
from functools import cached_property, lru_cache
from types import NoneType, SimpleNamespace
from typing import Any, Final, get_args, get_origin, get_type_hints

from typing_extensions import TypedDict

from plait.graph.callables import layers
from plait.graph.json_checks import field_schema
from plait.graph.schema import StateSchema
from plait.protocol.errors import InvalidGraph
from plait.protocol.values import Plain

RESULT: Final = "result"


class Returns:
    """A result is stored as a field of that type would be."""

    def __init__(self, hint: Any) -> None:
        self.is_none = hint is NoneType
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
        return self._schema.first({RESULT: value}, limit)[0][RESULT]

    def read(self, plain: Plain) -> Any:
        return self._schema.load({RESULT: plain})[RESULT]


_cached = lru_cache(maxsize=512, typed=True)(Returns)


def returns(hint: Any, owner: str) -> Returns:
    hint = NoneType if hint is None else hint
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
    if isinstance(hint, str):
        hint = _evaluated(hint, target, owner)
    return get_args(hint)[-1] if get_origin(hint) in (Awaitable, Coroutine) else hint


def _evaluated(hint: str, function: Any, owner: str) -> Any:
    holder = SimpleNamespace(__annotations__={RESULT: hint})
    try:
        nearby = dict(inspect.getclosurevars(function).nonlocals)
        return get_type_hints(holder, function.__globals__, nearby, include_extras=True)[RESULT]
    except (NameError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise InvalidGraph(
            f"The result type of {owner!r}, {hint:.80}, cannot be found ({error}). Define or "
            "import it at the top level of the module."
        ) from None


def _is_hashable(hint: Hashable) -> bool:
    try:
        hash(hint)
    except TypeError:
        return False
    return True
