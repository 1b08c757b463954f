"""What a writer asks of the log. The guard in `machine/` makes a record of each, or refuses it."""

from typing import Literal

from msgspec import Struct

from plait.protocol.events import Data, Event
from plait.protocol.messages import Command, View
from plait.protocol.records import (
    Calls,
    Conversion,
    Decision,
    Effect,
    Mark,
    Migration,
    Order,
    Outcome,
    Question,
    RunFork,
    Start,
)
from plait.protocol.seals import Signer


class Due(Struct, frozen=True):
    """A condition: this turn of a step is scheduled, and may start on the state that was read."""

    step: str
    turn: int
    read: int
    version: str | None = None  # of the code; a run that was migrated since needs other code

    @classmethod
    def of(cls, command: Command, view: View, version: str) -> "Due":
        return cls(command.step, command.turn, view.seq, version)


class _Request(Struct, frozen=True):
    run: str
    payload: Data | None  # all that may be personal


class StartRequest(_Request, frozen=True):
    start: Start
    at: float | None = None
    delay: float = 0.0
    within: float | None = None
    parent: Due | None = None  # the step that starts it as a child
    mark: Mark | None = None  # a tick's, after a restore


class DecisionRequest(_Request, frozen=True):
    decision: Decision


class CallsRequest(_Request, frozen=True):
    due: Due  # the flow's step
    calls: Calls


class StallRequest(_Request, frozen=True):
    digest: str
    at: Due | int  # a step; or the whole run, after so many decisions


class ClaimRequest(_Request, frozen=True):
    due: Due
    effect: Effect
    transactional: bool = False


class OutcomeRequest(_Request, frozen=True):
    """The end of a turn that was claimed. It is logged even if it comes late."""

    step: str
    node: str
    attempt: int
    outcome: Outcome
    only_in_time: bool = False


class CollectRequest(_Request, frozen=True):
    """An outcome from the wait role, which has no body and so no claim."""

    due: Due
    succeeded: bool


class QuestionRequest(_Request, frozen=True):
    due: Due
    question: Question
    within: float | None = None
    notify: list[str] = []  # the runs whose `on_wait` hook is to hear of it
    # If it has a key:
    seen: dict[str, int] = {}  # the signals that were kept under that key
    pickups: list[tuple[str, int]] = []  # the run and the number of those that it takes
    answer: bytes = b""  # the payload of the answer that the last of these gives, if it fits


class AnswerRequest(_Request, frozen=True):
    step: str | None
    node: str
    roles: list[str]
    once: str | None = None  # it counts once for each value of this
    unchecked: bool = False


class SignalRequest(_Request, frozen=True):
    mailbox: str
    once: str | None = None


class KeepRequest(_Request, frozen=True):
    """A signal with a key, for a wait that is not open."""

    node: str
    once: str | None
    seen: dict[str, int]  # the open waits that had the key, and that it is not for


class TimeoutRequest(_Request, frozen=True):
    step: str


class ResolutionRequest(_Request, frozen=True):
    step: str
    attempt: int
    happened: bool


class CancelRequest(_Request, frozen=True):
    undo: bool = False
    parent: Due | None = None  # the step that undoes it as a child


class EditRequest(_Request, frozen=True):
    read: int


class MigrationRequest(_Request, frozen=True):
    migration: Migration
    read: int


class ConversionRequest(_Request, frozen=True):
    conversion: Conversion
    read: int


class ForkRequest(_Request, frozen=True):
    fork: RunFork
    history: list[Event]


class SealRequest(_Request, frozen=True):
    head: bytes
    signer: Signer


class OrderRequest(_Request, frozen=True):
    order: Order


LogRequest = (
    (StartRequest | DecisionRequest | StallRequest | ClaimRequest | OutcomeRequest | CollectRequest)
    | (QuestionRequest | AnswerRequest | SignalRequest | TimeoutRequest | ResolutionRequest)
    | (CancelRequest | EditRequest | MigrationRequest | ForkRequest | SealRequest | OrderRequest)
    | (CallsRequest | KeepRequest | ConversionRequest)
)


class Entry(Struct, frozen=True):
    """A request as one writer has stamped it."""

    request: LogRequest
    actor: str
    token: int  # which tells whether a commit of unknown result has landed
    payload: bytes
    follows: tuple[int, int] | None = None  # the token and number of the event it must come after


Refusal = Literal[
    "unknown_run",
    "exists",  # a run has this id
    "stale",  # it was made from a reading of the log that no longer holds
    "overtaken",  # a wait or a signal with its key has come or gone meanwhile
    "duplicate",  # it has been done already
    "limited",  # a limit is full; the step is sent again when it has room
    "not_waiting",
    "not_allowed",
    "not_in_doubt",
    "wrong_status",
    "erased",
    "away",  # the run has been handed over to another log
]


class Refused(Exception):
    """Raised by a guard, before it has changed anything."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal: Refusal = refusal


def require(condition: object, otherwise: Refusal) -> None:
    if not condition:
        raise Refused(otherwise)


def runs_of(request: LogRequest) -> list[str]:
    """Its own run, and those above it in which it logs something."""
    if isinstance(request, QuestionRequest):
        return [request.run, *request.notify, *(run for run, _ in request.pickups)]
    return [request.run]


def once_of(request: LogRequest) -> str | None:
    """The mark by which a signal counts once."""
    return getattr(request, "once", None)


def step_of(request: LogRequest) -> str | None:
    """The step that its event will name."""
    match request:  # the usual kinds first
        case OutcomeRequest():
            return request.step
        case DecisionRequest():
            return None
        case ClaimRequest() | CollectRequest() | QuestionRequest() | CallsRequest():
            return request.due.step
        case AnswerRequest() | TimeoutRequest() | ResolutionRequest():
            return request.step
        case StallRequest(at=Due(step)):
            return step
    return None
