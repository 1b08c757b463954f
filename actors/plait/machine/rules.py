"""What `decide` needs to know of a graph. The graph package supplies it."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from plait.protocol.messages import View
from plait.protocol.moves import Kind
from plait.protocol.names import DEFAULT_POOL
from plait.protocol.patches import Patch
from plait.protocol.records import Effect


class CodeError(Exception):
    """`traceback` is given if the user's code raised."""

    def __init__(self, message: object, traceback: str | None = None) -> None:
        super().__init__(message)
        self.traceback = traceback


class Misfit(CodeError):
    """This code does not fit the run, which stalls, whole, until code that fits comes back."""


class RoutingFailed(CodeError):
    """A routing function raised, or gave what it may not. That fails this run and no other."""


@dataclass(frozen=True, slots=True)
class Policy:
    """How a node's steps are scheduled, and what follows when one does not succeed."""

    kind: Kind
    queue: str
    effect: Effect = "none"
    attempts: int = 3
    backoff: float = 1.0
    grace: float | None = None  # None if it has no `reconcile`
    exits: frozenset[str] = frozenset()  # which of "error", "timeout" and "yield" have an edge
    undo: str | None = None  # the node that undoes it
    yields_to: str | None = None
    pool: str = DEFAULT_POOL


class Flaw(NamedTuple):
    """Why a state does not fit its schema."""

    why: str
    traceback: str | None  # of a validator


class Go(NamedTuple):
    to: str
    edge: str  # which of the node's edges this is, for people


class Split(NamedTuple):
    to: list[str]
    join: str
    first: bool
    concurrency: int | None
    items: list[Any] | None
    item_like: str | None


class Rules(Protocol):
    @property
    def fingerprint(self) -> str: ...

    @property
    def max_steps(self) -> int | None: ...

    @property
    def hook(self) -> str | None: ...

    @property
    def on_wait(self) -> str | None: ...

    @property
    def local(self) -> list[str]: ...

    def policy(self, node: str) -> Policy:
        """Raises `Misfit` if there is no such node."""

    def route(self, node: str, via: str, view: View) -> Go | Split: ...

    def lanes(self, node: str, pool: str, view: View, *, strict: bool) -> list[list[Any]]:
        """Unless `strict`, a key that raises counts as None: an undo or a hook has to run."""

    def defaults(self, state: dict[str, Any]) -> Patch:
        """The fields that were added to the schema after this state was written."""

    def flaw(self, state: dict[str, Any], patch: Patch | None = None) -> Flaw | None:
        """Why the state does not fit the schema. Given its last `patch`, the rest is trusted."""
