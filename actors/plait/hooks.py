"""Where metrics, tracing and the testing kit attach to a process, without patching it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from plait.machine.rows import End, RunRow
from plait.protocol.events import Event
from plait.protocol.messages import Message
from plait.protocol.moves import Kind
from plait.protocol.records import Effect
from plait.protocol.requests import LogRequest


@dataclass(slots=True)
class Changes:
    """What a commit means to the rest of this process."""

    events: list[Event] = field(default_factory=list)
    runs: list[RunRow] = field(default_factory=list)
    ended: list[tuple[RunRow, End]] = field(default_factory=list)
    messages: list[tuple[str, Message]] = field(default_factory=list)  # each with its queue
    held: set[str] = field(default_factory=set)  # the lines in which work was held back
    timers: list[float] = field(default_factory=list)
    freed_lanes: list[str] = field(default_factory=list)


class BodyCall(NamedTuple):
    run: str
    step: str
    node: str
    key: str
    kind: Kind
    effect: Effect
    transactional: bool
    check: bool  # the body is `reconcile`


@dataclass(slots=True)
class Hooks:
    """Each list is called in order, on the event loop."""

    clock: Callable[[], float] | None = None  # of an SQLite log; PostgreSQL has its own
    synced: bool = True  # if not, an SQLite log outlives its process, but not its machine
    schedules: bool = True  # whether they start runs
    # If not, an outcome, its decision and the next claim commit apart, as they do between services.
    shared_commits: bool = True
    before_commit: list[Callable[[Sequence[LogRequest]], None]] = field(default_factory=list)
    after_commit: list[Callable[[Changes], None]] = field(default_factory=list)
    before_body: list[Callable[[BodyCall], None]] = field(default_factory=list)
    # With whether it returned, or else raised.
    after_body: list[Callable[[BodyCall, bool], None]] = field(default_factory=list)

    def copy(self) -> "Hooks":
        """For one connection to add its own to."""
        return replace(self, after_commit=[*self.after_commit])
