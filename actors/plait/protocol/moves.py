"""The moves of a decision. Fields are stored in this order, and one at its default is left out."""

from typing import Any, Literal

from msgspec import Struct, field

Kind = Literal["model", "tool", "wait", "retrieve", "compute", "child", "flow"]
Duty = Literal["node", "undo", "hook"]


class _Move(Struct, frozen=True, omit_defaults=True, tag_field="do"):
    pass


class StepMove(_Move, frozen=True, tag="step", kw_only=True):
    """Schedule a step. An undo or a hook is reached by no edge."""

    step: str
    node: str
    source: str | None = field(default=None, name="from")
    edge: str | None = None
    duty: Duty = "node"
    kind: Kind
    queue: str
    lanes: list[list[Any]] = []  # its limits: [key, concurrency, rate, period]
    undoable: bool = False
    yields_to: str | None = None
    tell: bool = False  # the failure hook is to hear of a doubt here


class ForkMove(_Move, frozen=True, tag="fork", kw_only=True):
    strand: str
    source: str = field(name="from")
    first: Any = False  # older logs hold whatever true value the graph was given, such as 1
    concurrency: int | None = None
    like: str | None = None  # the list field whose items have the type of a map's
    to: list[str]
    join: str
    count: int


class ArriveMove(_Move, frozen=True, tag="arrive", kw_only=True):
    """A strand has reached its join."""

    strand: str
    node: str
    source: str | None = field(default=None, name="from")
    edge: str


class JoinMove(_Move, frozen=True, tag="join"):
    strand: str
    node: str
    local: list[str] = []  # the fields that are dropped
    abandon: list[str] | None = None  # in a race, the losers' steps


class CompleteMove(_Move, frozen=True, tag="complete", kw_only=True):
    source: str | None = field(default=None, name="from")
    edge: str


class PauseMove(_Move, frozen=True, tag="pause"):
    """A breakpoint."""

    node: str


class UnwoundMove(_Move, frozen=True, tag="unwound"):
    """The undo steps and the hook of a run that has ended are over."""

    undo_failed: bool = False


class AgainMove(_Move, frozen=True, tag="again"):
    """Give a step another turn: an attempt, or with `check` a call of `reconcile`."""

    of: str
    node: str
    queue: str
    at: float
    not_done: bool = False  # `reconcile` has said so, after this grace
    grace: float | None = None
    check: bool = False


class DoubtMove(_Move, frozen=True, tag="doubt"):
    of: str
    node: str
    tell: bool = False


class DivertMove(_Move, frozen=True, tag="divert"):
    """Close a step that did not succeed, and leave by its edge for that."""

    of: str
    node: str
    via: str


class CloseMove(_Move, frozen=True, tag="close"):
    """Close a step whose result nobody needs."""

    of: str
    node: str


class FailMove(_Move, frozen=True, tag="fail"):
    of: str | None = None
    node: str | None = None
    tell: bool = False
    undo: bool = False


Recovery = AgainMove | DoubtMove | DivertMove | CloseMove | FailMove
"""The moves that can be about a step whose turn has ended, which `of` names."""

Move = (
    StepMove | ForkMove | ArriveMove | JoinMove | CompleteMove | PauseMove | UnwoundMove | Recovery
)
