"""Sealed runs and their exports, and the means to forge them."""

import json
from dataclasses import replace
from pathlib import Path

from plait import END, START, Client, Event, Graph
from plait.audit.records.export import event_line, export_lines, last_line
from plait.audit.records.file_source import FileSource
from plait.audit.records.source import LogSource
from plait.audit.verify import Verification, verify
from plait.client.session import session_of
from plait.protocol.errors import UnreadableLog
from plait.signing import SigningKey, write_keys
from tests.support.chains import forge
from tests.support.graphs import State, note


class Key(SigningKey):
    def __init__(self, name: Path) -> None:
        self.path = str(write_keys(str(name))[0])
        super().__init__(self.path)


def approval(*, child: bool = False) -> Graph:
    graph = Graph("approval", State)
    graph.wait("ask", into="approved")
    if child:
        inner = Graph("inner", State)
        inner.chain(START, note(inner, "deep"), END)
        first = graph.child("first", inner)
    else:
        first = note(graph, "first")
    graph.chain(START, first, "ask", note(graph, "last"), END)
    return graph


def source(client: Client, run: str) -> LogSource:
    return LogSource(session_of(client).store, run)


async def exported(client: Client, run: str, *, payloads: bool = True) -> list[str]:
    return [line async for line in export_lines(source(client, run), payloads=payloads)]


async def verify_file(path: Path, *keys: Key, **options) -> Verification:
    try:
        return await verify(FileSource(path), [key.public for key in keys], **options)
    except UnreadableLog as error:
        return Verification("", [], problems=[str(error)])


def relink(event: Event, **changes) -> Event:
    """The event with these changes, and with bytes and a digest to match."""
    e = replace(event, **changes)
    fields = (e.run, e.seq, e.type, e.time, e.actor, e.node, e.step, e.attempt, e.data)
    return forge(*fields, e.payload_bytes, e.previous)


def rechain(events: list[Event]) -> list[Event]:
    """What a forger without the key can do: number and link each run's events anew."""
    last: dict[str, Event] = {}
    chained = []
    for event in events:
        before = last.get(event.run)
        seq, previous = (before.seq + 1, before.hash) if before else (1, b"")
        last[event.run] = relink(event, seq=seq, previous=previous)
        chained.append(last[event.run])
    return chained


def write_events(path: Path, genuine: list[str], events: list[Event]) -> Path:
    """A well-formed export of these events, with the heading and shapes of a genuine one."""
    heading, *rest = map(json.loads, genuine)
    shapes = {line["fingerprint"]: line for line in rest if line["type"] == "shape"}
    lines = [heading]
    for event in events:
        if shape := shapes.pop(event.data.get("shape"), None):
            lines.append(shape)
        lines.append(event_line(event))
    path.write_text("".join(json.dumps(line) + "\n" for line in [*lines, last_line(len(events))]))
    return path
