"""A graph's values as JSON that a person can read, and back.

LangGraph's serialiser writes bytes, turns tuples into lists, and imports and calls whatever its
input names. So it gets only the leaves, such as dates and decimals, in its strict mode.
"""

import dataclasses
import json
import math
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from typing import Any, Final

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import Item
from langgraph.types import Send
from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from plait import InvalidValue
from plait.adapters.langgraph.classes import find, name_of
from plait.adapters.langgraph.copies import same

TAG: Final = "$python"
_LEAVES: Final = JsonPlusSerializer(pickle_fallback=False, allowed_msgpack_modules=None)
_COLLECTIONS: Final[dict[str, Any]] = {c.__name__: c for c in (tuple, set, frozenset)}
_MAPPINGS: Final[dict[str, Any]] = {c.__name__: c for c in (dict, OrderedDict, Counter)}
_MESSAGES: Final[dict[str, Any]] = {
    "human": HumanMessage,
    "ai": AIMessage,
    "system": SystemMessage,
    "tool": ToolMessage,
}
_BASES: Final[tuple[Any, ...]] = (str, int, float, list, dict)
_FACTORIES: Final[dict[str, Any]] = {c.__name__: c for c in (list, dict, set, int, float, str)}


def encode(value: Any, *, or_repr: bool = False, given: Mapping[str, Any] = {}) -> Any:
    """With `or_repr`, an object that is no data is kept as text. Otherwise it is refused.

    A node may return or send on a history that it was `given`, of which only the name is kept.
    """
    lists = {n: v for n, v in given.items() if type(n) is str and type(v) is list and len(v) > 1}

    def each(value: Any) -> Any:
        kind = type(value)
        if value is None or kind is bool or kind is int:
            return value
        if kind is str or kind is float:
            is_plain = _is_text(value) if kind is str else math.isfinite(value)
            return value if is_plain else {TAG: "json", "value": json.dumps(value)}
        if kind is list:
            for name, start in lists.items():
                if len(value) >= len(start) and same(start, value[: len(start)]):
                    return {TAG: "after", "field": name, "value": each(value[len(start) :])}
            return [each(item) for item in value]
        if kind is dict and all(type(k) is str and k != TAG and _is_text(k) for k in value):
            return {key: each(item) for key, item in value.items()}
        if kind in _MESSAGES.values() and TAG not in (fields := each(_fields_of_model(value))):
            return {"type": value.type, **fields, TAG: "message"}
        if found := _taken_apart(value):
            return {TAG: found[0], "value": each(found[1])}
        for base in _BASES:
            if isinstance(value, base):
                return each(base(value))
        return _leaf(value, or_repr)

    return each(value)


def decode(
    plain: Any, *, only: Collection[tuple[str, ...]] | None = None, given: Mapping[str, Any] = {}
) -> Any:
    """`only` names the classes that may be made, for what comes from outside."""

    def each(plain: Any) -> Any:
        if type(plain) is list:
            return [each(item) for item in plain]
        if type(plain) is not dict:
            return plain
        fields = {key: each(item) for key, item in plain.items() if key != TAG}
        match plain.get(TAG):
            case None:
                return fields
            case "message":
                return _instance(_MESSAGES[fields["type"]], {"id": None} | fields)
            case "after":
                return given[fields["field"]] + fields["value"]
            case tag if ":" not in tag:
                return _built_in(tag, fields["value"])
        cls = find(plain[TAG])
        if only is not None and (cls.__module__, cls.__name__) not in only:
            raise InvalidValue(f"The state declares no {cls.__name__}. Declare it, or use JSON.")
        return _instance(cls, fields["value"])

    return each(plain)


def is_plain(encoded: Any) -> bool:
    """Whether it is the very value that was encoded."""
    if type(encoded) is dict:
        return TAG not in encoded and all(map(is_plain, encoded.values()))
    return type(encoded) is not list or all(map(is_plain, encoded))


def shown(value: Any) -> Any:
    """As JSON for people and their functions, from which the value cannot be made again."""
    try:
        return to_jsonable_python(value, fallback=repr, bytes_mode="base64", inf_nan_mode="strings")
    except ValueError:
        return ascii(value)


def _is_text(text: str) -> bool:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return False
    return "\0" not in text


def _taken_apart(value: Any) -> tuple[str, Any] | None:
    kind = type(value)
    if isinstance(value, BaseModel):
        return name_of(kind), _fields_of_model(value)
    if isinstance(value, Enum):
        return name_of(kind), value.value
    if dataclasses.is_dataclass(kind):
        return name_of(kind), {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    if isinstance(value, Item):
        return name_of(kind), value.dict()
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return name_of(kind), list(value)
    if kind in _COLLECTIONS.values():
        return kind.__name__, list(value) if kind is tuple else sorted(value, key=repr)
    if kind in _MAPPINGS.values():
        return kind.__name__, [list(pair) for pair in value.items()]
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        return "defaultdict", [value.default_factory.__name__, dict(value)]
    if kind is deque:
        return "deque", [list(value), value.maxlen]
    if kind is Send:
        return "Send", {"node": value.node, "arg": value.arg}
    return None


def _fields_of_model(model: BaseModel) -> dict[str, Any]:
    """Without the empty defaults, of which a message has many."""
    fields = {}
    for name, field in type(model).model_fields.items():
        value = getattr(model, name)
        is_empty = value is None or (type(value) in (list, dict) and not value)
        is_default = is_empty and (field.default_factory is type(value) or field.default == value)
        if not is_default or name in model.model_fields_set:
            fields[name] = value
    return fields | (model.model_extra or {})


@lru_cache(maxsize=256)
def _empty_defaults(cls: type[BaseModel]) -> dict[str, Any]:
    factories = {name: field.default_factory for name, field in cls.model_fields.items()}
    return {name: factory for name, factory in factories.items() if factory in (list, dict)}


def _leaf(value: Any, or_repr: bool) -> Any:
    if not isinstance(value, Secret | SecretStr | SecretBytes):
        with suppress(TypeError):
            form, data = _LEAVES.dumps_typed(value)
            if type(_LEAVES.loads_typed((form, data))) is type(value):
                about = {} if isinstance(value, bytes | bytearray) else {"is": ascii(value)[:80]}
                return {TAG: "leaf", "value": [form, b64encode(data).decode()], **about}
    if or_repr or isinstance(value, BaseException):  # as LangGraph's checkpointers keep errors
        return encode(repr(value))
    raise InvalidValue(
        f"A {type(value).__name__} cannot be logged. Keep data in the state, such as JSON's types, "
        "messages, pydantic models and dataclasses. Pass clients and secrets through context=."
    )


def _built_in(tag: str, parts: Any) -> Any:
    match tag:
        case "json":
            return json.loads(parts)
        case "leaf":
            return _LEAVES.loads_typed((parts[0], b64decode(parts[1])))
        case "defaultdict":
            return defaultdict(_FACTORIES[parts[0]], parts[1])
        case "deque":
            return deque(*parts)
        case "Send":
            return Send(parts["node"], parts["arg"])
    return _MAPPINGS[tag](dict(parts)) if tag in _MAPPINGS else _COLLECTIONS[tag](parts)


def _instance(cls: Any, parts: Any) -> Any:
    """Validators have had their say, and might change a value that they saw again."""
    if issubclass(cls, BaseModel):
        # pydantic would work out the signature of `list` and `dict` for each of these.
        empty = {name: factory() for name, factory in _empty_defaults(cls).items()}
        return cls.model_construct(set(parts), **empty | parts)
    if issubclass(cls, Enum):
        return cls(parts)
    if issubclass(cls, Item):
        return cls(**parts)
    if issubclass(cls, tuple):
        return tuple.__new__(cls, parts)
    if not dataclasses.is_dataclass(cls):
        raise InvalidValue(f"The log holds a {cls.__name__}, which is no longer a class of data.")
    made = object.__new__(cls)  # type: ignore[arg-type]
    for name, value in parts.items():
        object.__setattr__(made, name, value)
    return made
