"""Python values as JSON, so that the flow gets back what a step gave, with its types.

Only the fields of dataclasses and pydantic models are logged, with the name of their class. The
class is looked for among those that this process already has. Nothing is imported or unpickled.
"""

import dataclasses
import math
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, Final
from uuid import UUID
from weakref import WeakValueDictionary

from pydantic import BaseModel

from plait import InvalidValue

_TAG: Final = "$type"
_DEEPEST: Final = 25
_COLLECTIONS: Final = {kind.__name__: kind for kind in (tuple, set, frozenset, dict)}
_SCALARS: Final[dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]]] = {
    "float": (float, repr, float),
    "str": (str, lambda s: encode(s.encode(errors="surrogatepass")), lambda b: _text(decode(b))),
    "bytes": (bytes, lambda data: b64encode(data).decode(), b64decode),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "path": (type(Path()), str, Path),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (
        timedelta,
        lambda t: [t.days, t.seconds, t.microseconds],
        lambda t: timedelta(*t),
    ),
}
_SCALAR_NAMES: Final = {kind: name for name, (kind, _, _) in _SCALARS.items()}
_classes = WeakValueDictionary[str, type]()


def is_scalar(value: Any) -> bool:
    return value is None or type(value) in _SCALAR_NAMES or isinstance(value, int | Enum)


def is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))


def encode(value: Any, depth: int = 0) -> Any:
    """What JSON holds stays as it is. Raises `InvalidValue` for what cannot be logged."""
    kind = type(value)
    if value is None or kind in (bool, int) or _is_text(value):
        return value
    if kind is float and math.isfinite(value):
        return value
    if name := _SCALAR_NAMES.get(kind):
        return {_TAG: name, "value": _SCALARS[name][1](value)}
    if depth > _DEEPEST:
        raise InvalidValue("it is nested too deeply, or contains itself")
    if kind is list:
        return [encode(item, depth + 1) for item in value]
    if kind is dict and _TAG not in value and all(map(_is_text, value)):
        return {key: encode(item, depth + 1) for key, item in value.items()}
    if kind in _COLLECTIONS.values():
        items = map(list, value.items()) if kind is dict else value
        return {_TAG: kind.__name__, "value": encode(list(items), depth + 1)}
    if isinstance(value, Enum):
        content = value.value
    elif isinstance(value, BaseModel):
        content = dict(value)
    elif is_record(value):
        content = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        raise InvalidValue(f"a {kind.__name__} cannot be logged")
    _classes[name := f"{kind.__module__}:{kind.__qualname__}"] = kind
    return {_TAG: name, "value": encode(content, depth + 1)}


def decode(data: Any) -> Any:
    """Raises `InvalidValue` if this process lacks one of its classes."""
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    if (name := data.get(_TAG)) is None:
        return {key: decode(item) for key, item in data.items()}
    if name in _SCALARS:
        return _SCALARS[name][2](data["value"])
    kind: Any = _COLLECTIONS.get(name) or _class(name)
    content = decode(data["value"])
    if issubclass(kind, BaseModel):
        return kind.model_construct(**content)
    if name in _COLLECTIONS or issubclass(kind, Enum):
        return kind(content)
    record = object.__new__(kind)  # its own checks ran when the step made it
    for field, item in content.items():
        object.__setattr__(record, field, item)
    return record


def pack(value: Any) -> dict[str, Any]:
    """Any value at all. Where it cannot be had back, its text stands for it, as for a model."""
    try:
        data = encode(value)
        if data is value:
            return {"value": data}
        text = str(value)
        if isinstance(value, set | frozenset) or str(decode(data)) == text:
            return {"value": data} if data == value else {"value": data, "text": encode(text)}
    except (InvalidValue, AttributeError):
        pass
    return pack(str(value))


def unpack(packed: dict[str, Any]) -> Any:
    try:
        return decode(packed["value"])
    except InvalidValue:
        return decode(packed["text"])


def _is_text(value: Any) -> bool:
    return type(value) is str and (
        value.isascii() or _text(value.encode(errors="replace")) == value
    )


def _text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def _class(name: str) -> type:
    """A file has another module name when it is run as a script, so the class's own may do."""
    if (known := _classes.get(name)) is not None:
        return known
    module, _, path = name.partition(":")
    seen, pending, found = set[int](), list[type]([object]), list[type]()
    while pending:
        subclasses: list[type] = type.__subclasses__(pending.pop())
        for kind in subclasses:
            if id(kind) not in seen:
                seen.add(id(kind))
                pending.append(kind)
                if kind.__qualname__ == path and _holds_data(kind):
                    found.append(kind)
    exact = [kind for kind in found if kind.__module__ == module]
    if not (found := exact or [k for k in found if "__main__" in (module, k.__module__)]):
        raise InvalidValue(
            f"The log holds a {path} of the module {module}, which this process does not have. "
            "Define or import that class at the top level of the agent's file."
        )
    return _classes.setdefault(name, found[-1])


def _holds_data(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or issubclass(kind, BaseModel | Enum)
