"""Telling a tool's own word from one that it only let through.

`Retry` and `Fail` say that nothing happened. From a model, an MCP server, a retriever or another
node, that is true of their call, and not of the tool that made it, which may have paid just before.
The traceback says who spoke, also through threads, `gather` and a second `raise`.
"""

import inspect
import traceback
from collections.abc import Awaitable, Callable
from itertools import dropwhile
from types import CodeType, FrameType
from typing import Any, NoReturn

from plait.graph.outcomes import Fail, Retry
from plait.protocol.errors import PlaitError


class Callee:
    """What the methods of a subclass raise speaks only for that call."""


def call_as_callee(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a node or a tool as a plain function, leaving a frame that shows it."""
    value = function(*args, **kwargs)
    return _await_callee(value) if inspect.iscoroutine(value) else value


async def _await_callee(value: Awaitable[Any]) -> Any:
    return await value


async def await_returned(value: Awaitable[Any]) -> Any:
    """Await what a plain `def` returned. Its own frame is gone by now, so this stands for it."""
    return await value


def fail_as_read_only(message: str) -> NoReturn:
    """For a failure that is definite only if the step, too, is declared to have no effect."""
    raise Fail(message)


def why_unsure(error: BaseException, fails_on: tuple[type[BaseException], ...]) -> str | None:
    """Why an error that would say "nothing happened" cannot say so for a tool with an effect."""
    if not isinstance(error, (Retry, Fail, *fails_on)):
        return None
    source = _source(error, [], fails_on)
    return source and (
        f"This came from {source}, so it does not say whether the tool had already acted. "
        "If it had not, catch the error in the tool and raise a new plait.Retry or plait.Fail."
    )


def _source(
    error: BaseException, above: list[FrameType], fails_on: tuple[type[BaseException], ...]
) -> str | None:
    frames = [*above, *(frame for frame, _ in traceback.walk_tb(error.__traceback__))]
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, (_source(e, frames, fails_on) for e in error.exceptions)), None)
    meant = not isinstance(error, PlaitError) or type(error) in fails_on
    if meant and not isinstance(error, Retry | Fail):
        return None
    # Until the author's first frame nothing can have acted. A tool of an MCP listing has none.
    returned = any(frame.f_code is await_returned.__code__ for frame in frames)
    inside = frames if returned else list(dropwhile(_is_plaits, frames))[1:]
    if source := next(filter(None, map(_callee, inside)), None):
        return source
    reported = any(frame.f_code is fail_as_read_only.__code__ for frame in frames)
    return "a call that was taken for read-only" if reported else None


def _is_plaits(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module.startswith("plait.") and not module.startswith("plait.cli.")  # the demo's tools


def _subject(frame: FrameType) -> object:
    """Its `self`, also where a decorator passes that on among its `*args`."""
    given = inspect.getargvalues(frame)
    if given.args:
        return given.locals.get(given.args[0])
    rest = given.locals.get(given.varargs or "")
    return rest[0] if isinstance(rest, tuple) and rest else None


def _callee(frame: FrameType) -> str | None:
    if frame.f_code in (call_as_callee.__code__, _await_callee.__code__):
        return "another node or tool that the tool called"
    subject = frame.f_locals.get("self", _subject(frame))
    if issubclass(type(subject), Callee) or _retrieves(subject, frame.f_code):
        return f"the tool's call of {type(subject).__name__}"
    return None


def _retrieves(subject: object, code: CodeType) -> bool:
    """A retriever has no base class, so it is known by its method, or a coroutine that it made."""
    if (method := getattr(type(subject), "retrieve", None)) is None:
        return False
    own = getattr(method, "__code__", code)
    delegated = bool(code.co_flags & inspect.CO_COROUTINE) and code.co_name in own.co_names
    return code is own or delegated or code.co_name.strip("_") in ("retrieve", "aretrieve")
