"""Typed values as plain data, by the rules for a field of the state."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from plait import InvalidGraph, InvalidValue
from plait.graph.flows.returns import returns
from plait.protocol.values import MAX_VALUE


def write(hint: Any, value: Any) -> Any:
    """Raises `InvalidValue` unless it will come back as it is."""
    try:
        return returns(hint, "a step").write(value, MAX_VALUE)
    except InvalidGraph as error:
        raise InvalidValue(str(error)) from None


def read(hint: Any, plain: Any) -> Any:
    return returns(hint, "a step").read(plain)


def write_any(hints: Sequence[Any], value: Any) -> list[Any]:
    """With the place of the first hint that fits, since the members of a union may look alike."""
    for place, hint in enumerate(hints):
        with suppress(InvalidValue):
            back = read(hint, plain := write(hint, value))
            if type(back) is type(value) and back == value:
                return [place, plain]
    raise InvalidValue(f"a {type(value).__name__} is none of the types that were declared for it")
