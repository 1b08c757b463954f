"""A graph's values: what LangChain and LangGraph add to the common codec.

LangGraph's serialiser writes bytes, turns tuples into lists, and imports and calls whatever its
input names. So it gets only the remaining leaves, such as arrays, in its strict mode.
"""

from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import Item
from langgraph.types import Send
from pydantic_core import to_jsonable_python

from plait import InvalidValue
from plait.adapters.classes import name_of
from plait.adapters.langgraph.copies import same
from plait.adapters.values import TAG, ValueCodec, is_secret, logged_fields, model_of

_LEAVES: Final = JsonPlusSerializer(pickle_fallback=False, allowed_msgpack_modules=None)
_MESSAGES: Final[dict[str, Any]] = {
    "human": HumanMessage,
    "ai": AIMessage,
    "system": SystemMessage,
    "tool": ToolMessage,
}
_BASES: Final[tuple[Any, ...]] = (str, int, float, list, dict)

Classes = Collection[tuple[str, ...]]


def encode(value: Any, *, or_repr: bool = False, given: Mapping[str, Any] = {}) -> Any:
    """With `or_repr`, an object that is no data is kept as text. Otherwise it is refused.

    A node may return or send on a history that it was `given`, of which only the name is kept.
    """
    lists = {n: v for n, v in given.items() if type(n) is str and type(v) is list and len(v) > 1}
    return _Codec(lists, or_repr=or_repr).encode(value)


def decode(plain: Any, *, only: Classes | None = None, given: Mapping[str, Any] = {}) -> Any:
    """`only` names the classes that may be made, for what comes from outside."""
    return _Codec(given, only=only).decode(plain)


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


@dataclass
class _Codec(ValueCodec):
    given: Mapping[str, Any]
    or_repr: bool = False
    only: Classes | None = None

    def encode(self, value: Any, depth: int = 0) -> Any:
        if type(value) is list:
            for name, start in self.given.items():
                if len(value) >= len(start) and same(start, value[: len(start)]):
                    rest = self.encode(value[len(start) :], depth + 1)
                    return {TAG: "after", "field": name, "value": rest}
        is_message = type(value) in _MESSAGES.values()
        if is_message and TAG not in (fields := self.encode(logged_fields(value), depth)):
            return {"type": value.type, **fields, TAG: "message"}
        return super().encode(value, depth)

    def take_apart(self, value: Any) -> tuple[str, Any] | None:
        if isinstance(value, Item):
            return name_of(type(value)), value.dict()
        if type(value) is Send:
            return "Send", {"node": value.node, "arg": value.arg}
        return super().take_apart(value) or _leaf(value)

    def stand_in(self, value: Any) -> Any:
        for base in () if is_secret(value) else _BASES:
            if isinstance(value, base):
                return str.__str__(value) if base is str else base(value)
        if self.or_repr or isinstance(value, BaseException):  # as checkpointers keep errors
            return repr(value)
        return super().stand_in(value)

    def make(self, tag: str, fields: dict[str, Any]) -> Any:
        match tag:
            case "message":
                return model_of(_MESSAGES[fields["type"]], {"id": None} | fields)
            case "after":
                return self.given[fields["field"]] + fields["value"]
            case "Send":
                return Send(fields["value"]["node"], fields["value"]["arg"])
            case "leaf":
                form, data, *_ = fields["value"]
                return _LEAVES.loads_typed((form, b64decode(data)))
        return super().make(tag, fields)

    def instance(self, cls: Any, parts: Any) -> Any:
        if self.only is not None and (cls.__module__, cls.__name__) not in self.only:
            raise InvalidValue(f"The state declares no {cls.__name__}. Declare it, or use JSON.")
        return cls(**parts) if issubclass(cls, Item) else super().instance(cls, parts)


def _leaf(value: Any) -> tuple[str, Any] | None:
    if not isinstance(value, _BASES):
        with suppress(TypeError):
            form, data = _LEAVES.dumps_typed(value)
            if type(_LEAVES.loads_typed((form, data))) is type(value):
                return "leaf", [form, b64encode(data).decode(), ascii(value)[:80]]
    return None
