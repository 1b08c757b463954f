"""The type of an output that is one of several."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Union

from pydantic import BeforeValidator, TypeAdapter, WrapSerializer

from plait.adapters.values import TAG, decode, encode


def one_of(types: Iterable[Any]) -> Any:
    """Two may look alike as JSON. Only then is a value stored with the name of its class."""
    members = tuple(types)
    union: Any = Union[members]  # noqa: UP007
    if all(each == union for each in members):
        return union
    adapter = cache(lambda: TypeAdapter[Any](union))

    def write(value: Any, as_usual: Any) -> Any:
        plain = as_usual(value)
        with suppress(ValueError):
            if type(adapter().validate_python(plain)) is not type(value):
                return encode(value)
        return plain

    def read(plain: Any) -> Any:
        return decode(plain) if isinstance(plain, dict) and TAG in plain else plain

    return Annotated[union, BeforeValidator(read), WrapSerializer(write)]
