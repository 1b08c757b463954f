"""What travels through the broker. Messages only point at work: the log says whether it is due."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Final, Literal, NamedTuple

from msgspec import Meta, ValidationError, convert

from plait.protocol.events import FORMAT
from plait.protocol.values import pack, unpack

MAX_BATCH: Final = 64

Task = Literal["run", "check", "expire", "collect"]
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class View(NamedTuple):
    """What a step sees, as plain data, and the last event that went into it."""

    seq: _Count
    state: dict[str, Any]
    item: Any = None
    item_like: str | None = None  # the state's list field whose items have this one's type
    error: str | None = None
    usage: dict[str, Any] | None = None  # of the whole run so far; `float` would convert counts
    labels: dict[str, str] | None = None  # never sent; see `_item`


class Command(NamedTuple):
    """To a worker: this turn of a step is due. Without a view, the worker folds the log."""

    run: str
    seq: _Count  # the log is at least this long; 0 if that is not known
    step: str
    turn: _Count
    node: str
    task: Task
    deaths: _Count = 0  # of processes, in a row, while this task of the step was under way
    view: View | None = None


class Nudge(NamedTuple):
    """To a router: this run has input that no decision has read."""

    run: str
    seq: _Count


class Marker(NamedTuple):
    """Whatever was sent to this queue before this time, and is still due, has been lost."""

    before: Annotated[float, Meta(gt=-(2.0**63), lt=2.0**63)]


class Tail(NamedTuple):
    """Events that the reader of the next message may lack: the envelope and payload of each."""

    run: str
    seq: _Count  # of the first
    events: list[tuple[bytes, bytes]]


Message = Command | Nudge | Marker | Tail

_TAGS: Final = {Command: "command", Nudge: "nudge", Marker: "marker", Tail: "tail"}
_KINDS: Final = {tag: kind for kind, tag in _TAGS.items()}


def pack_batches(messages: Iterable[Message], size: int = MAX_BATCH) -> Iterator[bytes]:
    items = [*map(_item, messages)]
    for first in range(0, len(items), size):
        yield pack([FORMAT, items[first : first + size]])


def _item(message: Message) -> list[Any]:
    """A worker of an earlier release refuses a view that has labels. So those come from the log."""
    if isinstance(message, Command) and (view := message.view):
        return [_TAGS[Command], *message[:-1], None if view.labels else [*view[:-1]]]
    return [_TAGS[type(message)], *message]


def read_batch(body: bytes) -> list[Message]:
    """Raises ValueError for anything but a whole, well-formed batch."""
    match unpack(body):
        case [1, list(items)]:
            return [_read_message(item) for item in items]
    raise ValueError(f"not a batch of format {FORMAT}")


def _read_message(item: Any) -> Message:
    try:
        message: Message = convert(item[1:], _KINDS[item[0]])
    except (ValidationError, LookupError, TypeError):
        raise ValueError("not a command, a nudge, a marker or a tail") from None
    if not (getattr(message, "run", "") + getattr(message, "step", "")).isprintable():
        raise ValueError("a message names a run or a step that cannot exist")
    return message
