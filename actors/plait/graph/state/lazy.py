"""A model or dataclass whose long lists of objects are built on first use.

So a step does not pay for a history that it does not read. A `Pending` stands where the value will
be, and whatever looks at the whole state builds them all. A dict cannot hide one from C code.
"""

from abc import ABCMeta
from collections.abc import Callable, Collection
from typing import Any

from pydantic import BaseModel


class Pending:
    __slots__ = ("build",)

    def __init__(self, build: Callable[[], Any]) -> None:
        self.build = build


def lazy_class(cls: Any, fields: Collection[str]) -> Any:
    """Raises TypeError if the class allows no such subclass."""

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
        return ABCMeta.__new__(type(cls), cls.__name__, (cls,), body)
    return type(cls)(cls.__name__, (cls,), body)
