"""The rows that guards check: one for each run, and one for each step while it is open.

They follow from envelopes alone (see `transitions`), so they hold nothing of a payload.
"""

from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import lru_cache
from operator import attrgetter
from types import UnionType
from typing import Any, Final, Literal, TypeVar, Union, cast, get_args, get_origin

from plait.protocol.errors import UnreadableLog
from plait.protocol.messages import Command, Task
from plait.protocol.names import queue_name
from plait.protocol.values import pack, unpack

Status = Literal["running", "waiting", "in_doubt", "paused", "completed", "failed", "cancelled"]
End = Literal["completed", "failed", "cancelled"]
Kind = Literal["model", "tool", "wait", "retrieve", "compute", "child"]
Effect = Literal["none", "idempotent", "once"]
Duty = Literal["node", "undo", "hook"]
# After a restore, whose keys are still those of the lost time: the run's and its future children's,
# only its own, or nobody's.
Mark = Literal["keyed", "own_keys", "diverged"]

#           +----------------- decision ----------------+
#           v                                           |
#  ----> ready --claim--> claimed --outcome-------->  ended --decision--> failed, or doubt
#           |                                           ^                   (back to ended by a
#           +-question--> waiting --timeout-------------+                   retry or a resolution)
#
# A success, an answer or a resolution closes the step from any phase, and its row goes.
Phase = Literal["ready", "claimed", "waiting", "ended", "doubt", "failed"]

ENDS: Final = ("completed", "failed", "cancelled")


@dataclass(slots=True)
class RunRow:
    id: str
    graph: str = ""
    version: str = ""
    shape: str = ""
    nonce: str = ""
    created: float = 0.0
    updated: float = 0.0
    seq: int = 0
    head: bytes = b""
    decisions: int = 0
    read: int = 0  # how far the last decision had read
    input: int = 0  # the last event that a decision has to read
    control: int = 0  # the last event that voids decisions made without it
    edited: int = 0  # the last event that voids views taken without it
    end: End | None = None
    unwinding: bool = False  # it has ended, but its undo steps or its hook have not
    undo: bool = False
    undo_failed: bool = False
    paused: bool = False
    stall: str | None = None  # a digest of the reason
    start_at: float | None = None
    deadline: float | None = None
    tally: dict[str, int] = field(default_factory=dict)  # open steps, by the status they imply
    opened: dict[str, int] = field(default_factory=dict)  # questions asked, by node
    mail: dict[str, int] = field(default_factory=dict)  # unread signals, by mailbox
    sealing: bool = False  # the router that decided last has a signing key
    sealed: int = 0
    erased: bool = False
    away: bool = False  # it has been handed over to another log
    mark: Mark | None = None

    @property
    def marked(self) -> bool:
        """Whether it counts among this log's marked runs."""
        return self.mark is not None and not self.away

    @property
    def queue(self) -> str:
        return queue_name(self.graph, self.version, "router")

    @property
    def unrouted(self) -> bool:
        return self.input > self.read

    @property
    def activity(self) -> Status | None:
        if self.start_at is not None:
            return "waiting"
        if self.unrouted or "running" in self.tally:
            return "running"
        parked: tuple[Status, ...] = ("in_doubt", "paused", "waiting")
        return next((status for status in parked if status in self.tally), None)

    @property
    def status(self) -> Status:
        if self.end and not self.unwinding:
            return self.end
        return "paused" if self.paused or self.away else self.activity or "running"

    @property
    def report(self) -> str:
        """What its parent is told. A stopped child has not ended while a tool of its may act."""
        if self.undo_failed:
            return "undo_failed"
        if self.end in ("failed", "cancelled"):
            return self.activity or self.status
        return self.status

    @property
    def unsealed(self) -> bool:
        resting = self.status != "running" and not (self.unrouted or self.away)
        return self.sealing and self.sealed != self.seq and resting

    @property
    def wake(self) -> float | None:
        """When a router next has to look at the run."""
        return self.updated if self.sealing and self.unsealed else self.due

    @property
    def due(self) -> float | None:
        """When it next needs a decision."""
        if self.away:
            return None
        if self.unrouted:
            return self.start_at or self.updated
        return None if self.end or self.paused else self.deadline


@dataclass(slots=True)
class StepRow:
    id: str
    node: str
    kind: Kind
    queue: str
    duty: Duty = "node"
    phase: Phase = "ready"
    due: float | None = None  # when it may start, or a wait's deadline
    changed: int = 0  # the last event that changed it
    counted: str | None = None  # its entry in the run's tally
    held: bool = False  # its run is paused or has failed
    abandoned: bool = False  # it starts no further attempt
    undoable: bool = False
    turn: int = 1  # attempts and reconcile checks each take a turn
    attempt: int = 1
    tried: int = 0  # the last attempt that was claimed
    check: bool = False  # this turn asks `reconcile`
    holder: str | None = None
    effect: Effect = "none"  # as declared by the code that ran the last attempt
    began: float = 0.0
    ended: float = 0.0
    result: str | None = None
    delay: float | None = None
    failures: int = 0
    check_failures: int = 0
    losses: int = 0
    unsure: list[int] = field(default_factory=list)  # attempts that may have had an effect
    unsure_since: float = 0.0
    lingering: list[list[Any]] = field(default_factory=list)  # [turn, worker, attempt] of threads
    tell: bool = False  # the hook has yet to hear of a doubt here
    asked: int = 0  # the event that opened the wait
    sleeps: bool = False
    mailbox: str | None = None
    yields_to: str | None = None
    allow: list[str] | None = None
    child: str | None = None  # the child run's last report
    lanes: list[list[Any]] = field(default_factory=list)  # [key, concurrency, rate, period]
    mark: Mark | None = None  # its run's, when it was scheduled or the log was restored
    unaccounted: bool = False  # no attempt in `unsure` stands for the lost time yet
    deaths: int = 0  # of processes, in a row, while an attempt was under way
    check_deaths: int = 0
    survived: float = 0.0  # for how long, at most, it had run at the last of them
    exact: bool = False  # the JSON Schema of its answer refuses all that the graph's code would
    offered: bool = False  # it has an answer or signals, which the graph's code has yet to check
    deadline: float | None = None  # of its question, meanwhile

    @property
    def implies(self) -> Status | None:
        """The status that this step gives its run, if nothing else is going on."""
        if self.phase == "doubt" or self.child == "in_doubt":
            return "in_doubt"
        if self.held or self.phase == "failed":
            return None
        if self.phase != "waiting" or self.child == "running":
            return "running"
        return "paused" if self.child == "paused" else "waiting"

    @property
    def wake(self) -> float | None:
        """When a worker next has to look at the step."""
        return self.due if self.phase in ("ready", "waiting") and not self.held else None

    @property
    def attention(self) -> str | None:
        """What a person has to give it."""
        if self.phase == "doubt":
            return "doubt"
        asks = self.phase == "waiting" and self.kind == "wait" and not (self.sleeps or self.mailbox)
        return "answer" if asks and not self.held else None

    @property
    def occupies_lanes(self) -> bool:
        return bool(self.lingering) or (self.phase == "claimed" and not self.check)

    @property
    def doubt_id(self) -> str:
        return f"{self.id}@{self.attempt}"

    def command(self, run: str, seq: int) -> Command:
        task: Task = "check" if self.check else "collect" if self.child or self.offered else "run"
        if self.phase == "waiting":
            task = "expire"
        deaths = self.check_deaths if self.check else self.deaths
        return Command(run, seq, self.id, self.turn, self.node, task, deaths)


@dataclass(slots=True)
class LaneRow:
    """What one limit has let through for one key."""

    concurrency: int | None = None
    rate: int | None = None
    period: float = 0.0
    busy: int = 0
    starts: list[float] = field(default_factory=list)

    def room(self, now: float) -> int:
        recent = sum(start > now - self.period for start in self.starts)
        limits = ((self.concurrency, self.busy), (self.rate, recent))
        return min((most - used for most, used in limits if most is not None), default=1)

    @property
    def idle_from(self) -> float | None:
        """From this time on, the row says no more than a missing one would."""
        return None if self.busy else max(self.starts, default=0.0) + self.period


Row = TypeVar("Row", RunRow, StepRow, LaneRow)

# Rows are stored by position: a new field goes last, with a default.
_VALUES: Final = {
    row: attrgetter(*(each.name for each in fields(row))) for row in (RunRow, StepRow, LaneRow)
}


def _classes(hint: Any) -> tuple[type, ...]:
    origin = get_origin(hint)
    if origin in (Union, UnionType):
        return tuple(each for option in get_args(hint) for each in _classes(option))
    return (str,) if origin is Literal else (float, int) if hint is float else (origin or hint,)


_CLASSES: Final = {row: [_classes(each.type) for each in fields(row)] for row in _VALUES}


def pack_row(row: Row) -> bytes:
    return pack(_VALUES[type(row)](row))


def copy_row(row: Row) -> Row:
    """It shares the lists and the dicts."""
    return type(row)(*_VALUES[type(row)](row))


def is_sound(row: Row) -> bool:
    """Whether `read_row` would take it back."""
    return _fit(cast(type, type(row)), tuple(map(type, _VALUES[type(row)](row))))


@lru_cache(maxsize=1024)
def _fit(kind: Any, classes: tuple[type, ...]) -> bool:
    return all(map(issubclass, classes, _CLASSES[kind]))


def read_row(kind: type[Row], data: bytes) -> Row:
    with suppress(ValueError, TypeError):
        values = unpack(data)
        if isinstance(values, list) and _fit(cast(type, kind), tuple(map(type, values))):
            return kind(*values)
    raise UnreadableLog(
        "An index row of the log is damaged, or comes from a newer Plait. "
        "Upgrade Plait, or restore the log from a backup."
    )
