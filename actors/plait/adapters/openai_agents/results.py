"""Whatever the user's code returns. Where it cannot be had back, its text stands for it."""

from contextlib import suppress
from typing import Any

from plait import InvalidValue
from plait.adapters.values import decode, encode


def pack(value: Any) -> dict[str, Any]:
    with suppress(InvalidValue, AttributeError):
        if (data := encode(value)) is value:
            return {"value": data}
        text = str(value)  # which is what a model gets
        if isinstance(value, set | frozenset) or str(decode(data)) == text:
            return {"value": data} if data == value else {"value": data, "text": encode(text)}
    return pack(str(value))


def unpack(packed: dict[str, Any]) -> Any:
    try:
        return decode(packed["value"])
    except InvalidValue:
        return decode(packed["text"])
