"""Typed values as JSON that a person can read, so that the flow gets back what a step gave.

Only data is logged, with the name of its class. Nothing is imported by that name, nor unpickled.
"""

import dataclasses
import json
import math
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Any, Final
from uuid import UUID

from pydantic import AnyUrl, BaseModel, HttpUrl

from plait import InvalidValue
from plait.adapters.classes import find, name_of
from plait.protocol.values import MAX_DEPTH

TAG: Final = "$python"
_DEEPEST: Final = MAX_DEPTH - 15  # a step's result has levels of its own around a value
_FACTORIES: Final[dict[str, Any]] = {c.__name__: c for c in (list, dict, set, int, float, str)}

# How to take a value of each class apart, and how to make it again:
_Forms = dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]]
_SCALARS: Final[_Forms] = {
    str: (json.dumps, json.loads),
    float: (repr, float),
    bytes: (lambda data: b64encode(data).decode(), b64decode),
    timedelta: (lambda t: [t.days, t.seconds, t.microseconds], lambda parts: timedelta(*parts)),
    type(Path()): (str, Path),
    **{c: (c.isoformat, c.fromisoformat) for c in (datetime, date, time)},
    **{c: (str, c) for c in (Decimal, UUID, AnyUrl, HttpUrl, IPv4Address, IPv6Address)},
}
_FORMS: Final[_Forms] = {
    **_SCALARS,
    tuple: (list, tuple),
    deque: (lambda d: [list(d), d.maxlen], lambda parts: deque(*parts)),
    Counter: (dict, Counter),
    **{c: (lambda items: sorted(items, key=repr), c) for c in (set, frozenset)},
    **{c: (lambda d: [list(pair) for pair in d.items()], c) for c in (dict, OrderedDict)},
}
_MAKERS: Final = {kind.__name__: make for kind, (_, make) in _FORMS.items()}


class ValueCodec:
    """A subclass adds a framework's own types."""

    def encode(self, value: Any, depth: int = 0) -> Any:
        """What JSON holds stays as it is. Raises `InvalidValue` for what cannot be logged."""
        kind = type(value)
        if value is None or kind is bool or kind is int or _is_text(value):
            return value
        if kind is float and math.isfinite(value):
            return value
        if depth > _DEEPEST:
            raise InvalidValue(
                "This value is nested too deep to be logged, or contains itself. Flatten it."
            )
        if kind is list:
            return [self.encode(item, depth + 1) for item in value]
        if kind is dict and TAG not in value and all(map(_is_text, value)):
            return {key: self.encode(item, depth + 1) for key, item in value.items()}
        if not is_secret(value) and (found := self.take_apart(value)):
            return {TAG: found[0], "value": self.encode(found[1], depth + 1)}
        return self.encode(self.stand_in(value), depth)

    def decode(self, plain: Any) -> Any:
        """Raises `InvalidValue` if this process lacks one of its classes."""
        if type(plain) is list:
            return [self.decode(item) for item in plain]
        if type(plain) is not dict:
            return plain
        fields = {key: self.decode(item) for key, item in plain.items() if key != TAG}
        return self.make(plain[TAG], fields) if TAG in plain else fields

    def take_apart(self, value: Any) -> tuple[str, Any] | None:
        """Its tag, and what `make` will get as the field `value`."""
        kind = type(value)
        if kind in _FORMS:
            return kind.__name__, _FORMS[kind][0](value)
        if is_record(value):
            return name_of(kind), logged_fields(value)
        if isinstance(value, Enum):
            return name_of(kind), value.value
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return name_of(kind), list(value)
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return "defaultdict", [value.default_factory.__name__, dict(value)]
        return None

    def stand_in(self, value: Any) -> Any:
        """What to log for a secret, or for a value that cannot be taken apart."""
        raise InvalidValue(
            f"A {type(value).__name__} cannot be logged. Use data, such as JSON's types, pydantic "
            "models and dataclasses. Make clients and secrets in context=."
        )

    def make(self, tag: str, fields: dict[str, Any]) -> Any:
        parts = fields["value"]
        if tag == "defaultdict":
            return defaultdict(_FACTORIES[parts[0]], parts[1])
        return self.instance(find(tag), parts) if ":" in tag else _MAKERS[tag](parts)

    def instance(self, cls: Any, parts: Any) -> Any:
        """Validators have had their say, and might change a value that they saw again."""
        if issubclass(cls, BaseModel):
            return model_of(cls, parts)
        if issubclass(cls, Enum):
            return cls(parts)
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return tuple.__new__(cls, parts)
        if not dataclasses.is_dataclass(cls):
            raise InvalidValue(f"The log holds a {cls.__name__}, which is not plain data.")
        made = object.__new__(cls)  # type: ignore[arg-type]
        for name, value in parts.items():
            object.__setattr__(made, name, value)
        return made


encode, decode = ValueCodec().encode, ValueCodec().decode


def is_scalar(value: Any) -> bool:
    return value is None or type(value) in _SCALARS or isinstance(value, int | Enum)


def is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))


def is_secret(value: Any) -> bool:
    return hasattr(type(value), "get_secret_value")


def logged_fields(record: Any) -> dict[str, Any]:
    """Without a model's empty defaults, of which a message has many."""
    if not isinstance(record, BaseModel):
        names = (each.name for each in dataclasses.fields(record))
        return {name: getattr(record, name) for name in names if hasattr(record, name)}
    fields, held, given = {}, vars(record), record.model_fields_set
    for name, field in type(record).__pydantic_fields__.items():
        value = held.get(name)
        is_empty = value is None or (type(value) in (list, dict) and not value)
        is_default = is_empty and (field.default_factory is type(value) or field.default == value)
        if name in held and (name in given or not is_default):
            fields[name] = value
    return fields | (record.model_extra or {})


def model_of(cls: type[BaseModel], parts: dict[str, Any]) -> Any:
    """`model_construct` is slow: it works out the signature of each default factory."""
    held: dict[str, Any] = {}
    for name, field in cls.__pydantic_fields__.items():
        factory: Any = field.default_factory
        if name in parts:
            held[name] = parts[name]
        elif factory is list or factory is dict:
            held[name] = factory()
        elif not field.is_required():
            held[name] = field.get_default(call_default_factory=True, validated_data=held)
    extra = {name: value for name, value in parts.items() if name not in held}
    state = {
        "__dict__": held,
        "__pydantic_fields_set__": set(parts),
        "__pydantic_extra__": extra if cls.model_config.get("extra") == "allow" else None,
        "__pydantic_private__": None,
    }
    made = cls.__new__(cls)
    made.__setstate__(state)
    made.model_post_init(None)  # which gives private attributes their defaults
    return made


def _is_text(value: Any) -> bool:
    if type(value) is not str or "\0" in value:
        return False
    return value.isascii() or value.encode(errors="replace").decode() == value
