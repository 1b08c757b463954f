"""Starting in mid-graph: a start and a first decision in one commit, before any router looks."""

from plait.graph.layout import Layout
from plait.graph.nodes import Node, Ref
from plait.graph.program import Program
from plait.machine.decide import decide
from plait.machine.fold import fold
from plait.machine.rules import Go
from plait.protocol.errors import InvalidValue
from plait.protocol.events import chain_event, pack_payload
from plait.protocol.messages import View
from plait.protocol.names import END, START
from plait.protocol.requests import LogRequest, StartRequest


class _Shortcut(Program):
    to: str

    def route(self, node: str, via: str, view: View) -> Go:
        return Go(self.to, "start_at")


def first_decision(program: Program, node: Ref, start: StartRequest, now: float) -> LogRequest:
    rules = _Shortcut(program.declared)
    rules.to = _entrance(Layout(program.declared), node)
    payload = pack_payload(start.payload, b"")
    event = chain_event(start.run, 1, start.start, now, payload=payload)
    decision = decide(fold(start.run, [event]), rules, now)
    assert decision
    return decision


def _entrance(layout: Layout, node: Ref) -> str:
    name = node.name if isinstance(node, Node) else layout.name_of(node)
    reached = [START]
    for each in reached:
        reached += set(layout.successors(each, over_forks=True)).difference(reached)
    if name not in (entrances := sorted(set(reached) - {START, END})):
        why = "is not on the run's first strand" if name in layout.nodes else "is not a node"
        raise InvalidValue(f"{name!r:.60} {why}. Start at one of: {', '.join(entrances)}.")
    return name
