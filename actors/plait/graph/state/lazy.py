"""States whose large fields are built on first use, so that a step pays for what it touches.

A `Pending` stands where the value will be. Whatever looks at the whole state builds them all.
"""

from abc import ABCMeta
from collections.abc import Callable, Collection, Iterator
from typing import Any

from pydantic import BaseModel

Builder = Callable[[dict[str, Any]], Any]


class Pending:
    __slots__ = ("build",)

    def __init__(self, build: Callable[[], Any]) -> None:
        self.build = build


def _on_whole(name: str) -> Any:
    def method(self: "LazyDict", *arguments: Any) -> Any:
        for state in (self, *arguments):
            if isinstance(state, LazyDict):
                for key in state:
                    state[key]
        return getattr(dict, name)(self, *arguments)

    return method


class LazyDict(dict[str, Any]):
    """The lazy form of a TypedDict."""

    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if type(value) is Pending:
            value = self[key] = value.build()
        return value

    def __iter__(self) -> Iterator[str]:
        # With this overridden, dict(state) and {**state} go through __getitem__.
        return super().__iter__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (dict(self),)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, /, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)

    def setdefault(self, key: str, default: Any = None, /) -> Any:
        self.get(key)
        return super().setdefault(key, default)

    items = _on_whole("items")
    values = _on_whole("values")
    copy = _on_whole("copy")
    popitem = _on_whole("popitem")
    __eq__ = _on_whole("__eq__")
    __ne__ = _on_whole("__ne__")
    __or__ = _on_whole("__or__")
    __ror__ = _on_whole("__ror__")
    __repr__ = _on_whole("__repr__")


def lazy_builder(cls: Any, fields: Collection[str]) -> Builder:
    """Makes instances of a model or dataclass from values, of which some may be `Pending`."""

    def __getattribute__(self: Any, name: str) -> Any:
        if name == "__class__":
            return cls
        if name in ("__dict__", "__reduce_ex__", "__copy__", "__deepcopy__"):
            for field in fields:
                getattr(self, field, None)
            object.__setattr__(self, "__class__", cls)  # from here on it is the real thing
        value = object.__getattribute__(self, name)
        if type(value) is Pending:
            value = value.build()
            object.__setattr__(self, name, value)
        return value

    body = {
        "__getattribute__": __getattribute__,
        "__slots__": (),
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
    }
    if issubclass(cls, BaseModel):
        # Going round pydantic's metaclass, the subclass inherits the model's schema as it is.
        model: Any = ABCMeta.__new__(type(cls), cls.__name__, (cls,), body)
        return lambda values: _fill_model(model, values)
    record = type(cls)(cls.__name__, (cls,), body)
    return lambda values: _fill(record, values)


def _fill(cls: type, values: dict[str, Any]) -> Any:
    instance: Any = object.__new__(cls)
    for name, value in values.items():
        object.__setattr__(instance, name, value)
    return instance


def _fill_model(cls: type[BaseModel], values: dict[str, Any]) -> Any:
    bookkeeping: dict[str, Any] = {
        "__pydantic_fields_set__": set(values),
        "__pydantic_extra__": {} if cls.model_config.get("extra") == "allow" else None,
        "__pydantic_private__": None,
    }
    instance = _fill(cls, values | bookkeeping)
    if cls.__pydantic_post_init__:
        instance.model_post_init(None)
    return instance
