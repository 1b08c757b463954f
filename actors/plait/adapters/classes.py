"""Finding a class again by its name in the log. Nothing is imported for that."""

import sys
from collections.abc import Iterator
from typing import Any
from weakref import WeakValueDictionary

from plait import InvalidValue

_known: WeakValueDictionary[str, type] = WeakValueDictionary()


def name_of(cls: type) -> str:
    name = f"{cls.__module__}:{cls.__qualname__}"
    _known[name] = cls
    return name


def find(name: str) -> Any:
    if (found := _known.get(name)) is None:
        module, _, path = name.partition(":")
        found = _known[name] = in_module(name) or _anywhere(module, path)
    return found


def in_module(name: str) -> type | None:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _anywhere(module: str, path: str) -> type:
    """A function may have defined it, or a script that another process loads as a module."""
    named = [each for each in _descendants(object, set()) if each.__qualname__ == path]
    if exact := [each for each in named if each.__module__ == module]:
        return exact[-1]
    if len(moved := [each for each in named if "__main__" in (module, each.__module__)]) == 1:
        return moved[0]
    raise InvalidValue(
        f"The log holds a {path} of the module {module}, which this process has not loaded. "
        "Import it at the top of the agent's file."
    )


def _descendants(cls: type, seen: set[int]) -> Iterator[type]:
    children: list[type] = type.__subclasses__(cls)
    for each in children:
        if id(each) not in seen:
            seen.add(id(each))
            yield each
            yield from _descendants(each, seen)
