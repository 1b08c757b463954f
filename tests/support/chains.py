from collections.abc import Iterable

from plait.protocol.events import FORMAT, Event, check_link, payload_digest
from plait.protocol.values import pack


def check_chain(events: Iterable[Event]) -> None:
    seq, head = 0, b""
    for event in events:
        check_link(event, seq, head)
        seq, head = event.seq, event.hash


def forge(run, seq, type, time, actor, node, step, attempt, data, payload, previous) -> Event:
    """A well-chained event that may say anything."""
    fields = (run, seq, type, time, actor, node, step, attempt, data, payload_digest(payload))
    return Event(*fields, previous, pack([FORMAT, *fields, previous]), payload)
