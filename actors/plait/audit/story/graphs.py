"""Telling a graph or a flow: each step, and each call of a flow, is an entry."""

from typing import Any

from plait.audit.story import remarks
from plait.audit.story.entries import Entry, EntryKind, Line
from plait.audit.story.outline import Outline, Step
from plait.machine.rows import StepRow
from plait.protocol.events import Data, Event
from plait.protocol.names import flow_of
from plait.protocol.patches import Patch


class GraphTeller:
    tells_the_graph = True  # or else its edges and maps are Plait's own business

    def __init__(self, outline: Outline, name: str) -> None:
        self.outline, self.name = outline, name

    def start(self, payload: Data, note: str) -> None:
        given = [["replace", *each] for each in payload.get("input", {}).items()]
        entry = self.outline.place(Entry("run", note, state="done"))
        self.outline.tell(entry, *remarks.changes(given))
        self.outline.attach(entry, given)

    def hear(self, event: Event, payload: Data) -> bool:
        """Whether this signal or answer is a message in a conversation, and so has been told."""
        return False

    def take(self, count: int) -> None:
        """So many of those messages have been read."""

    def open(self, row: StepRow, arguments: Any) -> Step:
        if row.kind == "flow":  # it is told when it ends, after its calls
            return Step(Entry("step", row.node, row.id))
        kind: EntryKind = "call" if flow_of(row.id) or row.duty == "undo" else "step"
        if row.kind == "wait":  # its question is told when it opens
            kind, arguments = "wait", None
        return Step(self.outline.place(Entry(kind, row.node, row.id, arguments)))

    def succeed(self, row: StepRow, step: Step, event: Event, payload: Data) -> None:
        lines: list[Line] = []
        if row.kind != "wait":  # whose answer has been told
            lines += remarks.changes(payload.get("patch", []))
            lines += (
                [remarks.result(payload["result"])] if payload.get("result") is not None else []
            )
            lines = lines or [Line("done", "quiet")]
        self.outline.attach(step.entry, [payload.get("patch"), payload.get("result")])
        self.outline.finish(step.entry, lines)

    def change(self, patch: Patch) -> None:
        """A flow has changed the state between two rounds."""

    def stop(self) -> None:
        """The run has been cancelled."""
