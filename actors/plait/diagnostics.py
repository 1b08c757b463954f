"""Structured logging. A program that configures structlog itself gets Plait's lines its own way.

structlog is slow to import, so that waits until there is a line to log.
"""

import logging
import re
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Final, cast

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

_Fields = dict[str, Any]
_WITHHELD: Final = "(withheld, as this process serves a graph with a sensitive field)"
# A frame with its source lines; after the last of a stack comes the exception's name.
_FRAME: Final = re.compile(
    r'^(?P<margin>(?: *\| )?)  (?P<frame>File "[^"\n]+", line \d+, in [\w<>.]+)\n'
    r"(?:(?P=margin)(?:    |  \[Previous line).*\n)*"
    r"(?:(?P=margin)(?P<name>[A-Za-z_][\w<>.]*)(?=: |$))?",
    re.MULTILINE,
)
_filters: list[Callable[[_Fields], None]] = []  # for the whole process, as its log is


def logger(default_level: int = logging.WARNING) -> "FilteringBoundLogger":
    """Left unconfigured, structlog would print every line on standard output."""
    import structlog

    if structlog.is_configured():
        found: FilteringBoundLogger = structlog.get_logger("plait")
    else:
        found = structlog.wrap_logger(_stderr(), **_settings(default_level))
    return cast("FilteringBoundLogger", _Filtered(found))


def withholding() -> AbstractContextManager[None]:
    """While it lasts, lines about runs quote no error's text and no source line."""
    return _filtering(_withhold)


def without_tracebacks() -> AbstractContextManager[None]:
    """For a command that prints them itself."""
    return _filtering(lambda fields: fields.pop("traceback", None))


def quoted(text: str) -> str:
    """An error of the user's code, for a line that has no `run`."""
    return _WITHHELD if _withhold in _filters else text


@contextmanager
def _filtering(change: Callable[[_Fields], None]) -> Iterator[None]:
    _filters.append(change)
    try:
        yield
    finally:
        _filters.remove(change)


class _Filtered:
    """It acts ahead of structlog's processors, which a program may replace."""

    def __init__(self, inner: "FilteringBoundLogger") -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def bind(self, **fields: Any) -> Any:
        """A logger with fields is `ctx.log`, and its lines are the user's own."""
        return self._inner.bind(**fields) if fields else _Filtered(self._inner.bind())

    def info(self, event: str, **fields: Any) -> None:
        self._inner.info(event, **fields)

    def warning(self, event: str, **fields: Any) -> None:
        self._inner.warning(event, **_filtered(fields))

    def error(self, event: str, **fields: Any) -> None:
        self._inner.error(event, **_filtered(fields))


def _filtered(fields: _Fields) -> _Fields:
    for change in set(_filters):
        change(fields)
    return fields


def _withhold(fields: _Fields) -> None:
    if "run" in fields:
        fields |= dict.fromkeys(fields.keys() & {"error", "reason"}, _WITHHELD)
    if text := fields.get("traceback"):
        fields["traceback"] = _frames(text)
    if isinstance(error := fields.get("exc_info"), BaseException):
        del fields["exc_info"]
        fields["exception"] = _frames("".join(traceback.format_exception(error)))


def _frames(text: str) -> str:
    """Only the places and the exceptions' names: a message or a source line may hold a value."""
    lines = ["Traceback (most recent call last):"]
    for found in _FRAME.finditer(text):
        lines += filter(None, [f"  {found['frame']}", found["name"]])
    return "\n".join(lines) + "\n"


def configure(level: int = logging.INFO, *, json: bool | None = None) -> None:
    """For a process that Plait owns: readable at a terminal, and JSON anywhere else."""
    import structlog

    structlog.configure(logger_factory=_stderr, **_settings(level, json))


class _Stderr:
    """Writes to whatever standard error is at the time."""

    def msg(self, line: str) -> None:
        sys.stderr.write(line + "\n")
        sys.stderr.flush()

    debug = info = warning = error = critical = exception = msg


def _stderr(*_: Any) -> _Stderr:
    return _Stderr()


def _traceback_below(_logger: Any, _level: str, fields: _Fields) -> _Fields:
    """On lines of its own, indented and escaped, so that it cannot pass for a line of the log."""
    texts = [str(text) for key in ("traceback", "exception") if (text := fields.pop(key, None))]
    if texts:
        text = "\n".join(texts).rstrip("\n").expandtabs()
        spelt = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
        fields["exception"] = textwrap.indent(spelt, "    ")
    return fields


def _settings(level: int, json: bool | None = None) -> dict[str, Any]:
    import structlog

    processors: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
    ]
    if json or (json is None and not sys.stderr.isatty()):
        processors += [
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ]
    else:
        # Values go through repr, and tracebacks leave out local variables, which may be secrets.
        plain = structlog.dev.plain_traceback
        processors += [
            structlog.processors.TimeStamper(fmt="%H:%M:%S", utc=False),
            structlog.processors.format_exc_info,
            _traceback_below,
            structlog.dev.ConsoleRenderer(exception_formatter=plain, repr_native_str=True),
        ]
    return {"processors": processors, "wrapper_class": structlog.make_filtering_bound_logger(level)}
