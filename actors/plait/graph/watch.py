"""Routing code runs with no claim in the log. Whoever runs it can watch it here instead."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol, TypeVar

from plait.graph.tracebacks import format_traceback, user_error

T = TypeVar("T")


class Watch(Protocol):
    def entering(self, code: str) -> None:
        """The user's function that this names is about to run. Raise to keep it from running."""

    def raised(self, error: BaseException, traceback: str) -> None: ...


_watch: ContextVar[Watch | None] = ContextVar("plait_watch", default=None)


def watched(watch: Watch, work: Callable[[], T]) -> T:
    token = _watch.set(watch)
    try:
        return work()
    finally:
        _watch.reset(token)


def announce(code: str) -> None:
    if watch := _watch.get():
        watch.entering(code)


def caught(error: BaseException) -> str | None:
    """The traceback of what routing code raised. Outside a worker, Ctrl-C still interrupts."""
    watch, traceback = _watch.get(), format_traceback(error)
    if watch is None and isinstance(error, KeyboardInterrupt):
        raise error
    if watch and traceback:
        watch.raised(user_error(error) or error, traceback)
    return traceback
