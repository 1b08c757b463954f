"""A run at one moment, as plain data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any

from plait.machine.fold import LOST, Fold
from plait.machine.rows import RunRow, Status, StepRow
from plait.protocol.names import SEPARATOR, UNDO, step_key, step_ref
from plait.protocol.shares import DEFAULT_PRIORITY
from plait.protocol.usage import added
from plait.protocol.values import clone


@dataclass(frozen=True, slots=True)
class Wait:
    """Something that a run is waiting for: an answer, a message or a time."""

    name: str
    step: str
    question: Any
    deadline: datetime | None  # when it times out, or a sleep ends
    kind: str = "question"  # or "mailbox", or "sleep"
    allow: list[str] | None = None  # the roles that may answer
    problem: str | None = None  # why the last answer was sent back
    key: str | None = None


@dataclass(frozen=True, slots=True)
class Doubt:
    """A tool call that may or may not have had its effect. `run.resolve` settles it."""

    id: str
    name: str
    key: str  # the call's `ctx.key`, by which to look it up
    cause: str
    step: str = ""
    item: Any = field(default=None, hash=False)  # in a map
    arguments: Any = field(default=None, hash=False)  # of an agent's or a flow's call
    traceback: str | None = None


@dataclass(frozen=True, slots=True)
class Unread:
    """A signal that a run has received, and that no step has taken yet."""

    name: str
    seq: int
    value: Any
    key: str | None = None


@dataclass(frozen=True, slots=True)
class StepProgress:
    """What an attempt that is under way last gave to `ctx.progress`."""

    name: str
    step: str
    value: Any = field(hash=False)
    updated: datetime
    item: Any = field(default=None, hash=False)  # in a map


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A run at one moment, as plain data."""

    id: str
    graph: str
    version: str
    status: Status
    seq: int  # the number of its latest event
    state: dict[str, Any]
    path: list[str]  # the steps that have succeeded, by name and in order
    waits: list[Wait]
    doubts: list[Doubt]
    unread: list[Unread]
    error: str | None
    stalled: str | None  # why it cannot move, such as code that no longer fits it
    labels: dict[str, str]
    usage: dict[str, float]  # the sums of what attempts recorded as `usage`, such as tokens
    erased: bool
    traceback: str | None = None  # of the error, or else of the stall
    tenant: str | None = None
    progress: list[StepProgress] = field(default_factory=list)  # what running steps last reported
    priority: int = DEFAULT_PRIORITY


@dataclass(frozen=True, slots=True)
class RunInfo:
    """A summary of one run, as `client.runs()` lists it."""

    id: str
    graph: str
    version: str
    status: Status
    created: datetime
    updated: datetime
    tenant: str | None = None
    priority: int = DEFAULT_PRIORITY

    @classmethod
    def of(cls, run: RunRow) -> "RunInfo":
        created, updated = moment(run.created), moment(run.updated)
        about = (run.id, run.graph, run.version, run.status)
        return cls(*about, created, updated, run.tenant, run.priority)


def moment(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


def as_json(value: Any) -> Any:
    """A snapshot, or any part of one, in JSON's types."""
    if isinstance(value, Snapshot | Wait | Doubt | Unread | StepProgress | RunInfo):
        return {each.name: as_json(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, list):
        return [as_json(each) for each in value]
    return value.isoformat() if isinstance(value, datetime) else value


def live_children(fold: Fold) -> Iterator[str]:
    """Those that bear on its snapshot."""
    steps = [step.id.removesuffix(UNDO) for step in fold.steps.values() if step.child]
    return (step_ref(fold.run.id, step) for step in [*steps, *fold.uncollected])


def _usage(fold: Fold, children: Mapping[str, Fold]) -> dict[str, float]:
    """With that of its calls' children, which is logged in the run only when they are collected."""
    total, steps = dict(fold.usage), fold.steps.values()
    calls = [step.id for step in steps if step.child and step.declared and step.phase != "ended"]
    for step in [*calls, *fold.uncollected]:
        if child := children.get(step_ref(fold.run.id, step)):
            total = added(total, _usage(child, children))
    return total


def snapshot(fold: Fold, children: Mapping[str, Fold], now: float | None = None) -> Snapshot:
    """`children` are its live descendants. Given `now`, a timer that is due counts as running."""
    run, family = fold.run, [fold, *children.values()]
    waits: list[Wait] = []
    doubts: list[Doubt] = []
    timers: list[float | None] = []
    for member in family:
        prefix = prefix_of(member.run.id, run.id)
        timers.append(member.run.due)
        for step in member.steps.values():
            if step.phase == "doubt":
                doubts.append(doubt_of(member, step, prefix))
            elif (
                step.phase == "waiting" and step.kind == "wait" and not (run.end or member.run.end)
            ):
                waits.append(wait_of(member, step, prefix))
                timers.append(step.wake)
    status = run.status
    due = now is not None and any(timer is not None and timer <= now for timer in timers)
    if status in ("waiting", "in_doubt") and due:
        status = "running"
    unread = [
        Unread(name, seq, clone(patch[0][2]) if patch else None)
        for name, mailbox in fold.mail.items()
        for seq, patch in mailbox
    ] + [
        Unread(name, int(seq), clone(signal.get("value")), signal.get("key"))
        for seq, (name, signal) in fold.early.items()
    ]
    return Snapshot(
        id=run.id,
        graph=run.graph,
        version=run.version,
        status=status,
        seq=run.seq,
        state=clone(fold.state),
        path=list(fold.path),
        waits=waits,
        doubts=doubts,
        unread=sorted(unread, key=lambda signal: signal.seq),
        error=error_of(fold, family),
        stalled=next((member.stalled for member in family if member.stalled), None),
        labels=dict(fold.labels),
        usage=_usage(fold, children),
        erased=fold.incomplete,
        tenant=run.tenant,
        priority=run.priority,
        traceback=fold.traceback or next((m.stall_traceback for m in family if m.stalled), None),
    )


def prefix_of(member: str, run: str) -> str:
    """From above, a child's step is named by the steps that lead to it."""
    return (member + SEPARATOR).removeprefix(run + SEPARATOR)


def error_of(fold: Fold, family: list[Fold]) -> str | None:
    """Why the run failed, and then each undo that has failed and not yet been retried."""
    errors = [fold.error] + [
        f"{step.node} failed: {member.errors.get(step.id, LOST)}"
        for member in family
        if member.run.undo
        for step in member.steps.values()
        if step.duty == "undo" and step.phase == "failed" and not step.child
    ]
    return "; then ".join(filter(None, errors)) or None


def wait_of(fold: Fold, step: StepRow, prefix: str = "") -> Wait:
    deadline = None if step.due is None else moment(step.due)
    kind = "mailbox" if step.mailbox else "sleep" if step.sleeps else "question"
    question = clone(fold.questions.get(step.id))
    allow, problem, key = clone(step.allow), fold.problems.get(step.id), fold.keys.get(step.id)
    return Wait(step.node, prefix + step.id, question, deadline, kind, allow, problem, key)


def noticed_wait(notice: Mapping[str, Any]) -> Wait:
    """A question as it was when it opened, from an entry of `Fold.notices`."""
    deadline = moment(notice["deadline"]) if "deadline" in notice else None
    rest = {name: clone(notice.get(name)) for name in ("question", "allow", "problem", "key")}
    return Wait(notice["name"], notice["step"], deadline=deadline, **rest)


def item_of(fold: Fold, step: StepRow) -> Any:
    """The item of the map that it is in, or None. That of an agent's call is only the call."""
    return clone(view.item) if not step.declared and (view := fold.view(step)) else None


def doubt_of(fold: Fold, step: StepRow, prefix: str = "") -> Doubt:
    view, logged = fold.view(step), fold.flows.call(step.id)
    return Doubt(
        id=prefix + step.doubt_id,
        name=step.node,
        key=step_key(fold.run.nonce, step.was or step.id),
        cause=fold.errors.get(step.id, LOST),
        step=prefix + step.id,
        item=clone(view.item) if view else None,
        arguments=clone(logged.arguments if logged else view and _arguments(step, view.state)),
        traceback=fold.tracebacks.get(step.id),
    )


def _arguments(step: StepRow, state: dict[str, Any]) -> Any:
    """Until its run is converted, an agent of format 1 has the call in its strand's state."""
    match state.get("call"):
        case {"name": str(name), "arguments": arguments} if step.node in (name, f"tool.{name}"):
            return arguments
    return None
