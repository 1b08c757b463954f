from collections.abc import Iterable

from plait.protocol.events import Event, check_link


def check_chain(events: Iterable[Event]) -> None:
    seq, head = 0, b""
    for event in events:
        check_link(event, seq, head)
        seq, head = event.seq, event.hash
