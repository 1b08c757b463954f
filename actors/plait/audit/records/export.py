"""A run as one JSON Lines file: a heading, shapes and events, and a last line that counts them.

Each line carries the bytes that were hashed, beside the same in readable form. The reader makes
the readable form anew from the bytes, so that what a person reads is what is verified.
"""

import json
from base64 import b64encode
from collections.abc import AsyncIterator
from typing import Any, Final

from plait.audit.records.source import Source
from plait.machine.snapshot import moment
from plait.protocol.events import FORMAT, Event
from plait.protocol.shape import Shape, fingerprint, shape_bytes

# Readers compare it too, so it cannot change within a format.
ABOUT: Final = (
    "The log of a Plait run, one JSON object to a line. `plait verify FILE --key KEY.pub` checks "
    "it, and `plait replay FILE` reads it."
)

ExportLine = dict[str, Any]


async def export_lines(source: Source, *, payloads: bool = True) -> AsyncIterator[str]:
    """Without `payloads` it has the path and the actors only, and still verifies."""
    yield spell(heading(source.run, payloads))
    shapes: set[str] = set()
    count = 0
    for run in await source.runs():
        async for event in source.events(run):
            if (key := event.shape) and key not in shapes:
                shapes.add(key)
                yield spell(shape_line(await source.shape(key)))
            if not payloads:
                event.payload_bytes = b""
            count += 1
            yield spell(event_line(event))
    yield spell(last_line(count))


def heading(run: str, payloads: bool) -> ExportLine:
    return {"type": "export", "format": FORMAT, "run": run, "payloads": payloads, "about": ABOUT}


def shape_line(shape: Shape) -> ExportLine:
    encoded = _base64(shape_bytes(shape))
    return {"type": "shape", "fingerprint": fingerprint(shape), "shape": shape, "bytes": encoded}


def event_line(event: Event) -> ExportLine:
    return {
        "type": event.type,
        "run": event.run,
        "seq": event.seq,
        "time": moment(event.time).isoformat(timespec="microseconds"),
        "actor": event.actor,
        "node": event.node,
        "step": event.step,
        "attempt": event.attempt,
        "data": event.data,
        "payload": None if event.erased else event.payload,
        "hash": event.hash.hex(),
        "bytes": {
            "envelope": _base64(event.envelope_bytes),
            "payload": _base64(event.payload_bytes),
        },
    }


def last_line(events: int) -> ExportLine:
    return {"type": "end", "events": events}


def spell(line: ExportLine) -> str:
    """In ASCII, so that no editor's encoding and no invisible character changes what is read."""
    try:
        return json.dumps(line, allow_nan=False) + "\n"
    except ValueError:
        return json.dumps(readable(line), allow_nan=False) + "\n"


def readable(value: Any) -> Any:
    """An integer too long for Python to spell in decimal becomes hexadecimal text."""
    if isinstance(value, dict):
        return {key: readable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [readable(item) for item in value]
    return hex(value) if isinstance(value, int) and value.bit_length() > 14_000 else value


def _base64(data: bytes) -> str:
    return b64encode(data).decode()
