"""An error that a step raised, as its framework gets it back from the log.

A framework's fallbacks and handlers go by the class of an error. So that is logged by name, and an
error of the same class is made again. Nothing is imported or called for that, nor unpickled.
"""

from contextlib import suppress
from typing import Any, Final

from plait import CallFailed
from plait.adapters.classes import in_module
from plait.protocol.values import clean_text

RAISED: Final = "raised"  # the fact that holds it
_KEPT: Final = ("status_code", "status", "code", "message", "model_name")


def describe(error: BaseException) -> dict[str, Any]:
    classes = type(error).__mro__[:-3]  # short of Exception
    values = {name: getattr(error, name, None) for name in _KEPT}
    kept: dict[str, Any] = {name: value for name, value in values.items() if type(value) is int}
    kept |= {name: clean_text(value) for name, value in values.items() if type(value) is str}
    names = [f"{each.__module__}:{each.__qualname__}" for each in classes]
    return {"classes": names, "text": clean_text(str(error)), "attributes": kept}


def revive(described: Any) -> Exception | None:
    """Of the nearest of its classes that this process has."""
    for name in described["classes"] if described else ():
        if (found := in_module(name)) and issubclass(found, Exception):
            with suppress(Exception):  # some classes cannot be made this way
                return _like(found, described["text"], described["attributes"])
    return None


def as_raised(failed: CallFailed) -> Exception:
    """What the framework would have seen. It keeps the call's own failure as its cause."""
    if (error := revive(failed.facts.get(RAISED))) is None:
        return failed
    error.__cause__ = failed
    return error


def _like(kind: type[Exception], text: str, attributes: dict[str, Any]) -> Exception:
    """Its own `__init__` and `__str__` may need values that were not logged."""
    members = {
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__str__": lambda _: text,
        "__repr__": lambda _: f"{kind.__name__}({text!r})",
    }
    twin: type[Exception] = type(kind.__name__, (kind,), members)
    error = twin.__new__(twin)
    error.args = (text,)
    vars(error).update(attributes)
    return error
