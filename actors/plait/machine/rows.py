"""The rows that guards check: one for each run, and one for each step while it is open.

They follow from envelopes alone (see `transitions.py`), so they hold nothing of a payload.
"""

from typing import Any, Final, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from plait.protocol.errors import UnreadableLog
from plait.protocol.events import Event
from plait.protocol.messages import Command, Task
from plait.protocol.moves import Duty, Kind
from plait.protocol.names import flow_of, queue_name
from plait.protocol.records import Effect, Mark
from plait.protocol.requests import Due, Refused, require
from plait.protocol.shares import DEFAULT_PRIORITY
from plait.protocol.values import builtin

Status = Literal["running", "waiting", "in_doubt", "paused", "completed", "failed", "cancelled"]
End = Literal["completed", "failed", "cancelled"]
Phase = Literal["ready", "claimed", "waiting", "ended", "doubt", "failed"]

ENDS: Final = ("completed", "failed", "cancelled")


class _Row(Struct, array_like=True, forbid_unknown_fields=True):
    """Rows are stored by position: a new field goes last, with a default."""


class RunRow(_Row):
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
    tally: dict[str, int] = {}  # open steps, by the status they imply
    opened: dict[str, int] = {}  # questions asked, by node
    mail: dict[str, int] = {}  # unread signals, by mailbox
    sealing: bool = False  # the router that decided last has a signing key
    sealed: int = 0
    erased: bool = False
    away: bool = False  # it has been handed over to another log
    mark: Mark | None = None
    tenant: str | None = None
    priority: int = DEFAULT_PRIORITY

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


class StepRow(_Row):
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
    unsure: list[int] = []  # attempts that may have had an effect
    unsure_since: float = 0.0
    lingering: list[list[Any]] = []  # [turn, worker, attempt] of threads
    tell: bool = False  # the hook has yet to hear of a doubt here
    asked: int = 0  # the event that opened the wait
    sleeps: bool = False
    mailbox: str | None = None
    yields_to: str | None = None
    allow: list[str] | None = None
    child: str | None = None  # the child run's last report
    lanes: list[list[Any]] = []  # [key, concurrency, rate, period]
    mark: Mark | None = None  # its run's, when it was scheduled or the log was restored
    unaccounted: bool = False  # no attempt in `unsure` stands for the lost time yet
    deaths: int = 0  # of processes, in a row, while an attempt was under way
    check_deaths: int = 0
    survived: float = 0.0  # for how long, at most, it had run at the last of them
    exact: bool = False  # the JSON Schema of its answer refuses all that the graph's code would
    offered: bool = False  # it has an answer or signals, which the graph's code has yet to check
    deadline: float | None = None  # of its question, meanwhile
    calls: list[str] = []  # the open steps that a flow awaits
    keyed: bool = False  # its question has a key
    declared: str | None = None  # the node that a call stands for
    was: str | None = None  # its id before a conversion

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
        return Command(run, seq, self.id, self.turn, self.declared or self.node, task, deaths)


class LaneRow(_Row):
    """What one limit has let through for one key."""

    concurrency: int | None = None
    rate: int | None = None
    period: float = 0.0
    busy: int = 0
    starts: list[float] = []

    def room(self, now: float) -> int:
        recent = sum(start > now - self.period for start in self.starts)
        limits = ((self.concurrency, self.busy), (self.rate, recent))
        return min((most - used for most, used in limits if most is not None), default=1)

    @property
    def idle_from(self) -> float | None:
        """From this time on, the row says no more than a missing one would."""
        return None if self.busy else max(self.starts, default=0.0) + self.period


class Rows:
    """A run's row and its open steps: all of them, or those that a request needs."""

    __slots__ = ("run", "steps", "touched")

    def __init__(self, run: RunRow) -> None:
        self.run = run
        self.steps: dict[str, StepRow] = {}
        self.touched: dict[str, StepRow] = {}  # by the last event, closed steps included

    def copy(self, step_id: str | None) -> "Rows":
        """The run's row and one step's, and for a call its flow's, to apply events to."""
        rows = Rows(run := replace(self.run))
        run.tally, run.opened, run.mail = run.tally.copy(), run.opened.copy(), run.mail.copy()
        for each in (step_id, flow_of(step_id)) if step_id else ():
            if step := self.steps.get(each):
                rows.steps[each] = replace(step, calls=step.calls.copy())
        return rows

    def step_of(self, event: Event) -> StepRow:
        return self.steps[event.step or ""]

    def due(self, due: Due, now: float) -> StepRow:
        """The step, if this condition holds. Otherwise the request is refused."""
        step = self.steps.get(due.step)
        if step is None or step.phase != "ready" or step.turn != due.turn:
            raise Refused("stale")
        require(not step.held and (step.due or 0.0) <= now, "stale")
        require(due.read >= self.run.edited and due.version in (None, self.run.version), "stale")
        return step

    @property
    def is_acting(self) -> bool:
        return any(step.holder or step.lingering for step in self.steps.values())

    def put(self, step: StepRow) -> None:
        run = self.run
        stopped = run.paused or (run.end is not None and step.duty == "node")
        barred = step.abandoned or (run.end is not None and step.duty == "node")
        if barred and step.unsure and step.phase == "ready" and not step.check:
            # The repeat that would have settled it will not come, so the doubt has to show.
            step.phase, step.attempt = "ended", step.tried
        exempt = step.check or step.abandoned or step.duty == "hook"
        step.held = (run.away or (stopped and not exempt)) and step.phase in ("ready", "waiting")
        step.changed = run.seq
        self.steps[step.id] = step
        self._count(step, step.implies)
        if step.phase == "ended":
            run.input = run.seq

    def close(self, step: StepRow) -> None:
        del self.steps[step.id]
        step.phase, step.holder, step.lingering = "ended", None, []
        self._count(step, None)
        for call in list(step.calls):
            self.abandon(self.steps[call])
        step.calls = []
        if (flow := self._detach(step)) and flow.phase in ("ready", "waiting"):
            flow.phase, flow.due = "ready", flow.due or self.run.updated
            self.put(flow)

    def abandon(self, step: StepRow) -> None:
        """Close a step, unless something of it may still act: that has to be seen to its end."""
        step.abandoned = True
        self._detach(step)
        if step.child:
            step.phase, step.child, step.due = "waiting", "running", None
        elif step.phase != "claimed" and not step.unsure:
            return self.close(step)
        self.put(step)

    def review(self, *, abandon: bool = False) -> None:
        """The run has stopped or goes on, which bears on every step."""
        for step in list(self.steps.values()):
            if step.id not in self.steps:  # it has gone with its flow
                continue
            if abandon and step.duty == "node":
                self.abandon(step)
            elif step.phase in ("ready", "waiting"):
                self.put(step)

    def _detach(self, call: StepRow) -> StepRow | None:
        """Returns the flow that awaited it, if one did."""
        flow = self.steps.get(flow_of(call.id))
        if flow is None or call.id not in flow.calls:
            return None
        flow.calls.remove(call.id)
        self.touched[flow.id] = flow
        return flow

    def _count(self, step: StepRow, status: str | None) -> None:
        self.touched[step.id] = step
        if status != step.counted:
            tally = self.run.tally
            if step.counted and (left := tally.pop(step.counted) - 1):
                tally[step.counted] = left
            if status:
                tally[status] = tally.get(status, 0) + 1
            step.counted = status


Row = TypeVar("Row", RunRow, StepRow, LaneRow)

pack_row = msgspec.msgpack.Encoder(enc_hook=builtin).encode


def read_row(kind: type[Row], data: bytes) -> Row:
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise UnreadableLog(
            "An index row of the log is damaged, or comes from a newer Plait. "
            "Upgrade Plait, or restore the log from a backup."
        ) from None
