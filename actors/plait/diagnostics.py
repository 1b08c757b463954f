"""Structured logging. A program that configures structlog itself gets Plait's lines its own way.

structlog is slow to import, so that waits until there is a line to log.
"""

import logging
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


def logger(default_level: int = logging.WARNING) -> "FilteringBoundLogger":
    """Left unconfigured, structlog would print every line on standard output."""
    import structlog

    if structlog.is_configured():
        found: FilteringBoundLogger = structlog.get_logger("plait")
    else:
        found = structlog.wrap_logger(_stderr(), **_settings(default_level))
    return found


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
            structlog.dev.ConsoleRenderer(exception_formatter=plain, repr_native_str=True),
        ]
    return {"processors": processors, "wrapper_class": structlog.make_filtering_bound_logger(level)}
