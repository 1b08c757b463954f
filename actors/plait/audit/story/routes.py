"""Telling a graph's own way: the edges that had a choice, and its maps."""

from plait.audit.narrator import Narrator
from plait.audit.story.clock import Span
from plait.audit.story.entries import Entry, Line, Map
from plait.audit.story.maps import last_nodes
from plait.audit.story.outline import Outline
from plait.machine.rows import StepRow
from plait.protocol import moves
from plait.protocol.events import Data, Event
from plait.protocol.names import END, ROOT, flow_of, nested_id, outer_id
from plait.protocol.shape import Shape


class Routes:
    shape: Shape

    def __init__(self, outline: Outline, narrator: Narrator) -> None:
        self._outline, self._narrator = outline, narrator
        self._numbered: dict[str, int] = {}  # the steps and forks of each strand so far
        self._last: dict[str, Entry] = {}  # that each strand has left

    def left(self, step: str, entry: Entry) -> None:
        if not flow_of(step):
            self._last[outer_id(step)] = entry

    def succeeded(self, row: StepRow, entry: Entry) -> None:
        if row.duty != "node" or flow_of(row.id):
            return
        self.left(row.id, entry)
        fork, _, index = outer_id(row.id).rpartition(".")
        if (found := self._outline.maps.get(fork)) and row.node in found.last:
            found.item(int(index)).finish()

    def move(self, move: moves.Move, event: Event, payload: Data) -> None:
        match move:
            case moves.StepMove(duty="node"):
                strand, _, number = move.step.rpartition(".")
                self._numbered[strand] = int(number)
                self._edge(strand, move.source, move.edge, move.node)
            case moves.CompleteMove():
                self._edge(ROOT, move.source, move.edge, END)
            case moves.ArriveMove():
                self._edge(move.strand, move.source, move.edge, move.node)
                self._numbered.pop(move.strand, None)
                fork, _, index = move.strand.rpartition(".")
                if found := self._outline.maps.get(fork):
                    found.item(int(index)).finish()
            case moves.ForkMove():
                self._fork(move, event, payload)
            case moves.JoinMove():
                fork = nested_id(move.strand, self._numbered[move.strand])
                if found := self._outline.maps.get(fork):
                    found.entry.spans[0].end = event.time
                    self._outline.finish(found.entry, [Line(found.text, "good")])

    def _edge(self, strand: str, source: str | None, edge: str | None, to: str) -> None:
        entry, text = self._last.pop(strand, None), self._narrator.edge_text(source, edge or "", to)
        if entry and text.endswith(")"):
            self._outline.tell(
                entry, Line(text.replace("→", "on to", 1).replace("  (", " (", 1), "quiet")
            )

    def _fork(self, move: moves.ForkMove, event: Event, payload: Data) -> None:
        self._last.pop(move.strand, None)
        number = self._numbered[move.strand] = self._numbered.get(move.strand, 0) + 1
        id = nested_id(move.strand, number)
        values = payload.get("items", {}).get(id)
        if values is not None or (len(move.to) == 1 and move.count != 1):
            entry = Entry("map", move.to[0], id, spans=[Span("child", event.time)])
            entry.map = Map(id, entry, move.count, values, last_nodes(self.shape, move.join))
            self._outline.maps[id] = entry.map
            self._outline.place(entry)
