"""Every error that Plait raises on purpose. A message names the cause and the remedy."""

from typing import Any


class PlaitError(Exception):
    """The base of all of Plait's errors."""


class InvalidGraph(PlaitError):
    """A graph or its state schema is malformed."""


class InvalidValue(PlaitError, ValueError):
    """An input, patch, answer or argument does not fit, or is over a limit."""


class InvalidSetting(PlaitError, ValueError):
    """A URL, a key file or another setting cannot be used, or an extra is not installed."""


class Unavailable(PlaitError):
    """The log or the broker cannot be reached. A write may still have been recorded."""


class UnreadableLog(PlaitError):
    """Stored data is damaged, or was written in a newer format."""


class UnknownRun(PlaitError, LookupError):
    """No run has this id."""


class UnknownGraph(PlaitError, LookupError):
    """No process has loaded a graph of this name against this log."""


class UnknownFile(InvalidValue, LookupError):
    """The log has no such file: it was never saved there, or it has been deleted."""


class FileTooLarge(InvalidValue):
    """A file is over the limit that `max_file` sets."""


class Conflict(PlaitError):
    """The request contradicts what the log already holds."""


class NotWaiting(PlaitError):
    """The question is not open: it was answered, it timed out, or it has not been asked."""


class AmbiguousWait(PlaitError):
    """The run has asked this question more than once, so the answer must name its `step`."""


class NotAllowed(PlaitError):
    """The answer does not come from a role that the wait allows."""


class RunFailed(PlaitError):
    """The run has failed. If your code raised the error, `traceback` has the logged text."""

    traceback: str | None = None


class CallFailed(PlaitError):
    """Raised in a flow when a call has failed for good. A call in doubt waits instead."""

    def __init__(
        self,
        message: str = "",
        *,
        name: str = "",
        timed_out: bool = False,
        traceback: str | None = None,
        facts: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.name, self.timed_out, self.traceback = name, timed_out, traceback
        self.facts = facts or {}  # what its last attempt recorded


class RunCancelled(PlaitError):
    """The run was cancelled."""


class StillRunning(PlaitError, TimeoutError):
    """A `timeout` passed while you waited for a run. The run itself goes on."""
