"""What each type of event says, apart from its payload. This is the `data` of its envelope.

Fields are stored in this order, and one at its default is left out. `schemas/event.schema.json`
says what each means.
"""

from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Struct

from plait.protocol.moves import Kind, Move
from plait.protocol.shares import DEFAULT_PRIORITY, PRIORITIES

Effect = Literal["none", "idempotent", "once"]
# After a restore, whose keys are still those of the lost time: the run's and its future children's,
# only its own, or nobody's.
Mark = Literal["keyed", "own_keys", "diverged"]
Result = Literal[
    "success",
    "error",  # after these four, a tool may have acted
    "timeout",
    "lost",
    "invalid",
    "fail",  # after these three, it has not
    "retry",
    "unstarted",
    "not_done",  # these two are answers of `reconcile`
    "unknown",
    "yielded",  # it gave way to a signal
    "interrupted",  # or to a cancel, or a lost race
]


class _Record(Struct, frozen=True, omit_defaults=True):
    pass


class Start(_Record, frozen=True, kw_only=True):
    shape: str
    unchecked: bool = False  # the graph's code has not seen the input
    graph: str
    version: str
    nonce: str
    breakpoints: list[str] = []
    at: float | None = None
    deadline: float | None = None
    trace: str | None = None
    tenant: str | None = None
    priority: Annotated[int, Meta(ge=PRIORITIES[0], le=PRIORITIES[-1])] = DEFAULT_PRIORITY


class Decision(_Record, frozen=True):
    number: int
    read: int
    moves: list[Move]
    shape: str | None = None
    more: bool = False  # another follows without new input
    seals: bool = False


class Call(_Record, frozen=True, kw_only=True):
    """A step that a flow asks for. Its options are logged, unless it is `declared` as a node."""

    step: str
    node: str  # its name
    kind: Kind
    pool: str = "default"
    effect: Effect = "none"
    attempts: int = 3
    backoff: float = 1.0
    grace: float | None = None  # None if it has no `reconcile`
    undoable: bool = False
    sleep: bool = False
    lanes: list[list[Any]] = []
    tell: bool = False
    turn: int = 1  # these two go on counting when a retry has the flow ask again
    attempt: int = 1
    declared: str | None = None  # the node that gives it its body and its options
    deferred: bool = False  # its patch waits for the end of the round
    yields_to: str | None = None
    was: str | None = None  # the id that its step had before a conversion, and that gives its key


class Calls(_Record, frozen=True):
    """How far a flow has got with the results that were logged up to `read`."""

    read: int
    calls: list[Call] = []
    abandon: list[str] = []  # calls that it no longer awaits
    pause: str | None = None  # the name of a call that has a breakpoint
    more: bool = False  # it has further calls to log
    round: int = 0  # the round that these calls begin; the earlier calls are then forgotten
    mailbox: str | None = None
    taken: int = 0  # signals, from that mailbox


class Conversion(_Record, frozen=True):
    """A run that was stored under a graph's earlier layout goes on under today's."""

    shape: str
    step: str  # a flow's, which takes the place of the run's strands
    node: str
    calls: list[Call] = []  # one that `was` no open step has ended


class Claim(_Record, frozen=True):
    turn: int
    check: bool = False  # this turn asks `reconcile`
    effect: Effect | None = None


class Outcome(_Record, frozen=True):
    turn: int
    result: Result
    worker: str | None = None  # that was lost
    check: bool = False
    lingers: bool = False  # it timed out, and its thread goes on
    after: float | None = None
    died: bool = False  # its worker did not stop in good order
    restored: bool = False  # it stands for attempts that a restore took out of the log
    effect: Effect | None = None
    diverged: bool = False
    late: bool = False
    ignored: bool = False
    duplicate: bool = False


class Question(_Record, frozen=True):
    again: bool = False  # an answer was sent back
    sleep: bool = False
    drain: bool = False
    mailbox: str | None = None
    exact: bool = False  # JSON Schema refuses every answer that the graph's code would
    allow: list[str] | None = None
    deadline: float | None = None
    keyed: bool = False


class Notice(_Record, frozen=True):
    """A question has opened in this run or below it, and its `on_wait` hook is to hear of that."""

    step: str
    allow: list[str] | None = None
    deadline: float | None = None


class Answer(_Record, frozen=True):
    unchecked: bool = False


class Timeout(_Record, frozen=True):
    pass


class Signal(_Record, frozen=True):
    keyed: bool = False  # it is kept for the wait that has its key, and is in no mailbox


class Pickup(_Record, frozen=True):
    """The wait at this step, in this run or below it, has taken a signal that was kept for it."""

    signal: int
    step: str


class Take(_Record, frozen=True):
    mailbox: str
    count: int
    unchecked: bool = False


class Child(_Record, frozen=True):
    run: str
    status: str
    head: str
    tell: bool = False


class Resolution(_Record, frozen=True):
    happened: bool


class Cancel(_Record, frozen=True):
    undo: bool = False


class Pause(_Record, frozen=True):
    pass


class Resume(_Record, frozen=True):
    pass


class RunRetry(_Record, frozen=True):
    pass


class Edit(_Record, frozen=True):
    pass


class Migration(_Record, frozen=True):
    version: str
    shape: str
    rename: dict[str, str]
    queues: dict[str, str]

    def renamed(self, node: str) -> str:
        return self.rename.get(node, node)


class RunFork(_Record, frozen=True):
    run: str
    seq: int
    nonce: str


class Stall(_Record, frozen=True):
    reason: str  # a digest


class Seal(_Record, frozen=True):
    status: str = ""
    key: str = ""
    signature: str = ""
    ignored: bool = False  # it is a fork's copy, and has nothing else


class Erasure(_Record, frozen=True):
    pass


class Handover(_Record, frozen=True):
    to: str


class Arrival(_Record, frozen=True):
    log: str
    taken_back: bool = False
    forced: bool = False


class Restore(_Record, frozen=True):
    mark: Mark | None = None
    clear: bool = False


Order = Pause | Resume | RunRetry | Erasure | Handover | Arrival | Restore
"""What a person or an operator does to a whole run, with nothing else to check."""

Record = (
    (Start | Decision | Calls | Claim | Outcome | Question | Answer | Timeout | Signal | Take)
    | (Child | Resolution | Cancel | Edit | Migration | RunFork | Stall | Seal | Order)
    | (Pickup | Notice | Conversion)
)

RECORDS: Final[dict[str, type[Record]]] = {
    kind.__name__.removeprefix("Run").lower(): kind for kind in Record.__args__
}
"""By the type of event, as it is stored."""
