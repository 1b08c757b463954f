"""What a run's page tells: the path, the timeline and the conversation."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from plait.audit.diagrams.svg import Taken, svg
from plait.audit.narrator import Narrator, Note
from plait.dispatch.connection import Connection
from plait.protocol.shape import Shape
from plait.store.follower import Chunk, Follower

LINES: Final = 300
_DRAFTS: Final = 20


@dataclass
class Story:
    lines: deque[Note] = field(default_factory=lambda: deque(maxlen=LINES))
    diagram: str = ""


async def tell(connection: Connection, run: str, shape: Shape, at: int, until: int) -> Story:
    """The path as far as the event `at`, and the last lines up to the event `until`."""
    story, taken, narrator, drawn = Story(), Taken(), Narrator(shape), shape
    async for event in connection.store.events(run):
        if event.seq > max(at, until):
            break
        if event.shape:
            shape = await connection.store.shapes.read(event.shape)
            narrator.use(shape)
        if event.seq <= at:
            taken.note(event)
            drawn = shape
        if event.seq <= until:
            story.lines += narrator.tell(event)
    story.diagram = svg(drawn, taken)
    return story


def conversation(state: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Any graph may have a field named `messages`, so nothing is assumed of it."""
    found = state.get("messages")
    messages = [
        {
            "role": each["role"],
            "content": each["content"],
            "failed": bool(each.get("is_error")),
            "calls": calls if isinstance(calls := each.get("tool_calls"), list) else [],
        }
        for each in (found if isinstance(found, list) else ())
        if isinstance(each, dict) and isinstance(each.get("role"), str) and "content" in each
    ]
    if isinstance(found, list) and "setup" in state and (prompt := state.get("prompt")):
        messages.append({"role": "user", "content": prompt, "failed": False, "calls": []})
    return messages


async def drafts(connection: Connection, run: str, seq: int) -> list[dict[str, str]]:
    """The text so far of each attempt that is streaming after the event `seq`."""
    texts: dict[tuple[str, str, int, str], list[str]] = {}
    async for item in Follower(connection.store, connection.watcher, run, seq).catch_up():
        if not isinstance(item, Chunk):
            break  # the page is about to be read again
        parts = texts.setdefault((item.run, item.step, item.attempt, item.node), [])
        if isinstance(item.value, str):
            parts.append(item.value)
        elif parts:
            parts.append("\n")
    found = [{"node": key[-1], "text": "".join(parts)} for key, parts in texts.items() if parts]
    return found[:_DRAFTS]
