"""How a body says something definite."""

from enum import Enum
from typing import Any, Final, NamedTuple

from plait.protocol.durations import Duration, seconds
from plait.protocol.errors import PlaitError
from plait.protocol.values import clean_text


class Fail(PlaitError):
    """Raise this to fail the step with no retry. A tool that raises it says that it did not act."""


class Retry(PlaitError):
    """Raise this to say that nothing happened, and to ask for another attempt `after` a delay."""

    def __init__(self, message: str = "", *, after: Duration | None = None) -> None:
        super().__init__(message)
        self.after = None if after is None else seconds(after, "Retry's after")


class WithResult(NamedTuple):
    """What a node returns that is a flow's call, and has a result for it beside its patch."""

    update: dict[str, Any]
    result: Any


class NotDone(Enum):
    NOT_DONE = "NOT_DONE"


NOT_DONE: Final = NotDone.NOT_DONE
"""What `reconcile` returns when the call is known not to have had its effect."""


def describe_error(error: BaseException) -> str:
    try:
        message = str(error)
    except BaseException:
        message = ""
    name = type(error).__name__
    return clean_text(f"{name}: {message}" if message else name)
