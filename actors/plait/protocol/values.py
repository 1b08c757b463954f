"""Plain data, which is all that Plait stores: JSON's types, with text keys and finite numbers.

Nobody changes a stored plain value in place, so references to it can be shared freely.
"""

import math
from collections.abc import Mapping
from typing import Any

import msgpack

from plait.protocol.errors import InvalidValue

Plain = Any

MAX_VALUE = 8 * 1024 * 1024
MAX_DEPTH = 100

_BIG_INTEGER = 1  # the msgpack extension: two's complement, big-endian
_SCAN_ABOVE = 2048
_TOTAL_FACTOR = 8
_spare_packers: list[msgpack.Packer] = []  # making one costs as much as using it; none is shared


def pack(value: Plain) -> bytes:
    """Encode as msgpack. Bytes are allowed too, for the digests and salts of events."""
    try:
        packer = _spare_packers.pop()
    except IndexError:  # The default buffer is 256 KiB. The stubs lack `buf_size`.
        packer = msgpack.Packer(default=_pack_extension, buf_size=4096)  # type: ignore[call-arg]
    data = packer.pack(value)
    if len(data) < 1 << 16:  # its buffer never shrinks
        _spare_packers.append(packer)
    return data


def unpack(data: bytes) -> Any:
    """Decode what `pack` wrote. Anything else is a ValueError."""
    try:
        if len(data) > _SCAN_ABOVE:
            # The decoder reserves what each nested header claims, so see first that it is there.
            scanner = msgpack.Unpacker(max_buffer_size=len(data))
            scanner.feed(data)
            scanner.skip()
        return msgpack.unpackb(data, ext_hook=_unpack_extension)
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise ValueError(f"not valid msgpack ({type(error).__name__})") from None


def clone(value: Plain) -> Plain:
    """A copy that shares nothing mutable with `value`."""
    if isinstance(value, dict | list):
        return msgpack.unpackb(pack(value), ext_hook=_unpack_extension)
    return value


def _pack_extension(value: object) -> msgpack.ExtType:
    if not isinstance(value, int):
        raise TypeError(f"a {type(value).__name__} is not plain data")
    return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def _unpack_extension(code: int, data: bytes) -> int:
    if code != _BIG_INTEGER:
        raise ValueError(f"unknown extension {code}")
    return int.from_bytes(data, signed=True)


class _Refused(Exception):
    """Says what is wrong with a value; the caller knows which field it was."""


def check_value(value: Mapping[str, Plain], what: str, limit: int = MAX_VALUE) -> None:
    """Refuse fields that are not plain, or are too deep or too large. `what` names the whole.

    A field that holds a list counts item by item, and all fields together may take 8 x `limit`.
    """
    _check(value, what, limit, plain=True)


def check_bounds(
    value: Mapping[str, Any], what: str, limit: int = MAX_VALUE, depth: int = 0
) -> None:
    """`check_value` for depth and size only, to run before converting values to plain data."""
    _check(value, what, limit, plain=False, depth=depth)


def _check(fields: Mapping[str, Any], what: str, limit: int, plain: bool, depth: int = 0) -> None:
    if type(fields) is not dict and not isinstance(fields, Mapping):
        raise InvalidValue(f"{what} must map field names to values; got {type(fields).__name__}")
    total = 0
    for name, value in fields.items():
        itemised = type(value) is list and not depth
        try:
            if type(name) is not str or not name.isascii():
                _measure({name: None}, limit, 0, plain)
            for item in value if itemised else (value,):
                size = _measure(item, limit, 1 if itemised else depth, plain)
                total += size
                if size > limit:
                    raise _Refused(_too_large("has an item of" if itemised else "is", size, limit))
                if total > _TOTAL_FACTOR * limit:
                    raise _Refused(_too_large("brings the total to", total, _TOTAL_FACTOR * limit))
        except _Refused as refusal:
            raise InvalidValue(f"{what}: field {brief(name)} {refusal}") from None


def _too_large(verb: str, size: int, limit: int) -> str:
    return (
        f"{verb} at least {amount(size)}, over the limit of {amount(limit)}; "
        "keep large data elsewhere and put a reference to it in the state, such as a plait.File"
    )


def amount(size: int) -> str:
    mebibytes, rest = divmod(size, 1024 * 1024)
    return f"{mebibytes} MiB" if mebibytes and not rest else f"{size:,} bytes"


def _measure(value: Any, room: int, depth: int, plain: bool) -> int:
    """About the packed size of `value`. Counting stops once that is more than `room`."""
    kind = type(value)
    if kind is str:
        if value.isascii() or len(value) > room:
            return len(value) + 1
        try:
            return len(value.encode()) + 1
        except UnicodeEncodeError:
            raise _Refused(
                "holds text with a lone surrogate, which is not valid Unicode; "
                "clean it with text.encode(errors='replace').decode()"
            ) from None
    if kind is int:
        return int(value.bit_length()) // 8 + 1
    if value is None or kind is bool:
        return 1
    if kind is float:
        if plain and not math.isfinite(value):
            raise _Refused(f"holds {value}, which JSON cannot express; use None or a finite number")
        return 9
    if plain and kind is not dict and kind is not list:
        raise _Refused(f"holds a {kind.__name__}, which is not plain data; use JSON's types")
    if not isinstance(value, dict | list | tuple):
        return 1
    if depth >= MAX_DEPTH:
        raise _Refused(f"is nested more than {MAX_DEPTH} deep, or contains itself; flatten it")
    size = 1
    if isinstance(value, dict):
        for key, item in value.items():
            if type(key) is str and key.isascii():
                size += len(key) + 1
            elif plain and type(key) is not str:
                raise _Refused(f"has a key of type {type(key).__name__}; keys must be text")
            else:
                size += _measure(key, room - size, depth + 1, plain)
            size += _measure(item, room - size, depth + 1, plain)
            if size > room:
                break
    else:
        for item in value:
            size += _measure(item, room - size, depth + 1, plain)
            if size > room:
                break
    return size


def is_small(value: Plain, limit: int = 8192) -> bool:
    """Whether `value` packs into roughly `limit` bytes. The cost is bounded by `limit`."""
    pending = [value]
    for item in pending:
        kind = type(item)
        if kind is str or kind is bytes:
            limit -= len(item)
        elif kind is dict:
            limit -= 8 * len(item)
            if limit >= 0:
                pending += item
                pending += item.values()
        elif kind is list:
            limit -= 6 * len(item)
            if limit >= 0:
                pending += item
        elif kind is int:
            limit -= item.bit_length() >> 3
        if limit < 0:
            return False
    return True


def clean_text(text: str, limit: int = 4000) -> str:
    """Make any text, such as an exception's, safe to store: valid, without NUL, and short."""
    cleaned = text[: limit + 1].encode(errors="backslashreplace").decode().replace("\0", "\\x00")
    return cleaned if len(cleaned) <= limit else (cleaned[: max(limit - 1, 0)] + "…")[:limit]


def brief(value: object) -> str:
    """Name a value in an error message, without echoing a large one."""
    if isinstance(value, str):
        return repr(clean_text(value, 60))
    if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 1e30):
        return repr(value)
    return f"a value of type {type(value).__name__}"


def builtin(value: Any) -> Any:
    """For msgspec, which takes no subclass of `str` or of a number, such as numpy's."""
    return unpack(pack(value))
