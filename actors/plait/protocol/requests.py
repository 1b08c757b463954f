"""What a writer asks of the log, and what it is told."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple

from plait.machine.transitions import Rows
from plait.protocol.errors import InvalidValue
from plait.protocol.events import Data, Event, EventType
from plait.protocol.names import SEPARATOR, step_ref

Refusal = Literal[
    "unknown_run",
    "exists",  # a run has this id
    "stale",  # it was made from a reading of the log that no longer holds
    "duplicate",  # it has been done already
    "limited",  # a limit is full; the step is sent again when it has room
    "not_waiting",
    "not_allowed",
    "not_in_doubt",
    "wrong_status",
    "erased",
    "away",  # the run has been handed over to another log
]

_WHOLE_RUN: Final = {
    "cancel",
    "pause",
    "resume",
    "retry",
    "signal",
    "migration",
    "erasure",
    "handover",
    "arrival",
    "restore",
}

# PostgreSQL's indexes take 2,704 bytes, and a step's row adds its own id to its run's.
MAX_CHILD_ID: Final = 2500


def check_child_id(child: str) -> None:
    """On SQLite too, so that a run behaves alike on both, and can move between them."""
    if len(child.encode()) > MAX_CHILD_ID:
        raise InvalidValue(
            f"its child would be nested {child.count(SEPARATOR)} deep, with an id of over "
            f"{MAX_CHILD_ID:,} bytes, which the log cannot index; use a loop or a map in place of "
            "the nesting"
        )


Place = tuple[int, int]
"""The token of an append in the same commit, and the number that its event is expected to get."""


@dataclass(slots=True)
class Append:
    """A proposed event. `data` goes into its envelope; `needs` is only for its guard."""

    run: str
    type: EventType
    step: str | None = None
    data: Data = field(default_factory=dict)
    payload: Data | None = None
    needs: Data = field(default_factory=dict)
    follows: Place | None = None  # if given, it is logged right after that, or not at all
    basis: Rows | None = None  # its run's rows as last seen, which may save reading them
    # The log fills these in. The token tells whether a commit of unknown result has landed.
    actor: str = ""
    token: int = 0
    payload_bytes: bytes = b""

    @property
    def touches_all_steps(self) -> bool:
        if self.type == "decision":
            return any(
                move["do"] in ("fail", "pause") or "abandon" in move for move in self.data["moves"]
            )
        return self.type in _WHOLE_RUN

    def step_refs(self) -> Iterator[str]:
        """The steps of its own run that it reads."""
        if self.step is not None:
            yield step_ref(self.run, self.step)
        if self.type == "decision":
            for move in self.data["moves"]:
                if "of" in move:
                    yield step_ref(self.run, move["of"])


class Receipt(NamedTuple):
    event: Event | None  # None if it was refused
    refusal: Refusal | None = None
    rows: Rows | None = None  # its run's, as the commit left them


class Refused(Exception):
    """Raised by a guard, before it has changed anything."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal: Refusal = refusal
