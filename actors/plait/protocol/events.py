"""The event: an envelope that is chained, and a payload that holds all that may be personal."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from types import NoneType
from typing import Any, Final, Literal, cast

from msgspec import ValidationError, convert, to_builtins

from plait.protocol.errors import UnreadableLog
from plait.protocol.records import RECORDS, Record
from plait.protocol.values import brief, builtin, pack, unpack

FORMAT: Final = 1
_FIRST_TIME, _LAST_TIME = -6.2e10, 2.5e11  # about what a datetime can hold

EventType = Literal[
    "start",
    "decision",
    "claim",
    "outcome",
    "question",
    "answer",
    "timeout",
    "signal",
    "take",
    "child",
    "resolution",
    "cancel",
    "pause",
    "resume",
    "retry",
    "edit",
    "migration",
    "fork",
    "stall",
    "seal",
    "erasure",
    "handover",
    "arrival",
    "restore",
    "calls",
    "pickup",
    "notice",
    "conversion",
]
TYPES: Final = {kind: cast(EventType, name) for name, kind in RECORDS.items()}
_ENVELOPES: Final = frozenset(
    (int, str, int, str, float, str, node, step, attempt, dict, bytes, bytes)
    for node in (str, NoneType)
    for step in (str, NoneType)
    for attempt in (int, NoneType)
)

Data = Mapping[str, Any]


@dataclass(slots=True)
class Event:
    """One entry in a run's log. What `data` holds depends on the event's `type`."""

    run: str
    seq: int
    type: EventType
    time: float
    actor: str
    node: str | None
    step: str | None
    attempt: int | None
    data: Data
    digest: bytes = field(repr=False)
    previous: bytes = field(repr=False)
    # Both parts as first encoded: hashes are over these, never over a re-encoding.
    envelope_bytes: bytes = field(repr=False)
    payload_bytes: bytes = field(repr=False)
    _record: Record | None = field(default=None, repr=False, compare=False)
    hash: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.hash = sha256(self.envelope_bytes).digest()

    @property
    def record(self) -> Record:
        """`data`, with its type. Raises `UnreadableLog` for what this Plait cannot make out."""
        if self._record is None:
            try:
                self._record = convert(self.data, RECORDS[self.type])
            except ValidationError as error:
                if new := re.match(r"Invalid (?:enum )?value (.+?) - at", str(error)):
                    raise too_new(self.run, self.seq, f"the word {new[1]:.40}") from None
                raise misshapen(self) from None
        return self._record

    @property
    def shape(self) -> str | None:
        """The fingerprint of the graph's shape from here on, if it names one."""
        key = self.data.get("shape")
        return None if key is None else str(key)

    @property
    def erased(self) -> bool:
        """Whether the event had a payload that has been erased or left out."""
        return bool(self.digest) and not self.payload_bytes

    @property
    def payload(self) -> dict[str, Any]:
        """The event's values, such as an input or an error, as a new dict. It may be empty."""
        if not self.payload_bytes:
            return {}
        try:
            _salt, content = unpack(self.payload_bytes)
            return dict(content)
        except (ValueError, TypeError):
            raise _damaged(self.run, self.seq, "its payload does not decode") from None


def pack_payload(content: Data | None, salt: bytes) -> bytes:
    """The salt keeps an erased payload from being guessed from its digest."""
    return pack([salt, content]) if content else b""


def payload_digest(payload: bytes) -> bytes:
    return sha256(payload).digest() if payload else b""


def chain_event(
    run: str,
    seq: int,
    record: Record,
    time: float,
    actor: str = "",
    node: str | None = None,
    step: str | None = None,
    attempt: int | None = None,
    payload: bytes = b"",
    previous: bytes = b"",
) -> Event:
    kind, data = TYPES[type(record)], to_builtins(record, enc_hook=builtin)
    fields = (run, seq, kind, time, actor, node, step, attempt, data, payload_digest(payload))
    return Event(*fields, previous, pack([FORMAT, *fields, previous]), payload, record)


def read_event(run: str, seq: int, envelope: bytes, payload: bytes) -> Event:
    """Decode the event stored at this place. What is unknown stops the reader: it never skips."""
    try:
        fields = unpack(envelope)
    except ValueError:
        raise _damaged(run, seq, "its envelope does not decode") from None
    kinds = tuple(map(type, fields)) if type(fields) is list else ()
    if kinds[:1] == (int,) and fields[0] != FORMAT:
        raise too_new(run, seq, f"format {brief(fields[0])}")
    if kinds not in _ENVELOPES:
        raise _damaged(run, seq, "its envelope has the wrong fields")
    values: list[Any] = [*fields[1:], envelope, payload]
    event = Event(*values)
    if event.type not in RECORDS:
        raise too_new(run, seq, f"the type {event.type!r:.40}")
    if event.run != run or event.seq != seq:
        raise _damaged(run, seq, "it belongs elsewhere")
    if not _FIRST_TIME < event.time < _LAST_TIME:
        raise _damaged(run, seq, "its time is no date")
    if payload and payload_digest(payload) != event.digest:
        raise _damaged(run, seq, "its payload does not match its digest")
    return event


def check_link(event: Event, seq: int, head: bytes) -> None:
    """Refuse an event that does not follow the one numbered `seq`, whose hash is `head`."""
    if event.seq != seq + 1 or event.previous != head:
        raise _damaged(event.run, event.seq, "it does not follow the event before it")


# What folding raises for an event that is well chained, and yet holds the wrong things.
MISSHAPEN: Final = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)


def misshapen(event: Event) -> UnreadableLog:
    return _damaged(event.run, event.seq, "its content, or an earlier event's, does not fold")


def _damaged(run: str, seq: int, why: str) -> UnreadableLog:
    return UnreadableLog(
        f"Event {seq} of run {run!r} is damaged: {why}. Restore the log from a backup."
    )


def too_new(run: str, seq: int, what: str) -> UnreadableLog:
    return UnreadableLog(
        f"Event {seq} of run {run!r} has {what}, which this Plait does not know. Upgrade Plait."
    )
