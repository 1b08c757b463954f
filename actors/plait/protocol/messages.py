"""What travels through the broker. Messages only point at work: the log says whether it is due."""

from collections.abc import Iterable, Iterator
from typing import Any, Final, Literal, NamedTuple, get_args

from plait.protocol.events import FORMAT
from plait.protocol.values import pack, unpack

MAX_BATCH: Final = 64
_LARGEST: Final = 1 << 63

Task = Literal["run", "check", "expire", "collect"]
_TASKS: Final = get_args(Task)


class View(NamedTuple):
    """What a step sees, as plain data, and the last event that went into it."""

    seq: int
    state: dict[str, Any]
    item: Any = None
    item_like: str | None = None  # the state's list field whose items have this one's type
    error: str | None = None
    usage: dict[str, float] | None = None  # of the whole run so far


class Command(NamedTuple):
    """To a worker: this turn of a step is due. Without a view, the worker folds the log."""

    run: str
    seq: int  # the log is at least this long; 0 if that is not known
    step: str
    turn: int
    node: str
    task: Task
    deaths: int = 0  # of processes, in a row, while this task of the step was under way
    view: View | None = None


class Nudge(NamedTuple):
    """To a router: this run has input that no decision has read."""

    run: str
    seq: int


class Marker(NamedTuple):
    """Whatever was sent to this queue before this time, and is still due, has been lost."""

    before: float


Message = Command | Nudge | Marker

_TAGS: Final = {Command: "command", Nudge: "nudge", Marker: "marker"}


def pack_batches(messages: Iterable[Message], size: int = MAX_BATCH) -> Iterator[bytes]:
    items = [[_TAGS[type(message)], *message] for message in messages]
    for first in range(0, len(items), size):
        yield pack([FORMAT, items[first : first + size]])


def read_batch(body: bytes) -> list[Message]:
    """Raises ValueError for anything but a whole, well-formed batch."""
    match unpack(body):
        case [1, list(items)]:
            return [_read_message(item) for item in items]
    raise ValueError(f"not a batch of format {FORMAT}")


def _read_message(item: Any) -> Message:
    kinds = tuple(map(type, item[1:8])) if type(item) is list else ()
    if kinds == (str, int, str, int, str, str, int) and len(item) == 9 and item[0] == "command":
        _, run, seq, step, turn, node, task, deaths, view = item
        if task in _TASKS and (run + step).isprintable() and _counts(seq, turn, deaths):
            return Command(run, seq, step, turn, node, task, deaths, _read_view(view))
    elif kinds == (str, int) and item[0] == "nudge":
        if item[1].isprintable() and _counts(item[2]):
            return Nudge(item[1], item[2])
    elif kinds == (float,) and item[0] == "marker" and abs(item[1]) < _LARGEST:
        return Marker(item[1])
    raise ValueError("not a command, a nudge or a marker")


def _counts(*numbers: int) -> bool:
    return min(numbers) >= 0 and max(numbers) < _LARGEST


def _read_view(view: Any) -> View | None:
    match view:
        case None:
            return None
        case [int(seq), dict(), _, str() | None, str() | None, dict() | None] if _counts(seq):
            return View(*view)
    raise ValueError("a command's view has the wrong fields")
