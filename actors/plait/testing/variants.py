"""Copies of graphs with some nodes replaced. The user's own graphs are never changed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from plait.graph.edges import Edge
from plait.graph.graph import Graph, declared_of, programs_of, redeclared
from plait.graph.layout import Declared, Layout
from plait.graph.nodes import (
    Body,
    ChildSpec,
    FlowSpec,
    Node,
    NodeSpec,
    WorkSpec,
    spec_of,
    work_spec,
)
from plait.graph.retriever import Retriever
from plait.protocol.errors import InvalidGraph
from plait.testing.call_stand_ins import with_stand_ins
from plait.testing.tool_stand_ins import for_agent


def variants(graphs: Sequence[Graph[Any]], stand_ins: Mapping[Any, Any]) -> list[Graph[Any]]:
    programs_of(graphs)  # a flaw is reported of the graph as it was written
    copier = _Copier(stand_ins)
    copies = [redeclared(graph, copier.graph(declared_of(graph))) for graph in graphs]
    unused = [key for key in stand_ins if key not in copier.used]
    if copier.has_flow:  # any name or function may turn out to be a call's
        unused = [key for key in unused if isinstance(key, Node)]
    if unused:
        raise InvalidGraph(
            f"There is no node {unused[0]!r:.60} to replace. "
            f"Choose from: {', '.join(sorted(copier.names))}."
        )
    return copies


class _Copier:
    def __init__(self, stand_ins: Mapping[Any, Any]) -> None:
        self._stand_ins = stand_ins
        self._copies: dict[Declared, Declared] = {}
        self.used: set[Any] = set()
        self.names: set[str] = set()
        self.has_flow = False

    def graph(self, old: Declared) -> Declared:
        if old not in self._copies:
            # A function would no longer lead to its node, so every reference becomes a name.
            layout = Layout(old)
            new = self._copies[old] = replace(old)
            new.edges = [_by_name(edge, layout) for edge in old.edges]
            new.limits = [replace(limit, nodes=[*nodes]) for limit, nodes in layout.limited]
            new.nodes = {name: self._node(spec, layout) for name, spec in old.nodes.items()}
        return self._copies[old]

    def _stand_in(self, layout: Layout, name: str, spec: NodeSpec | None = None) -> Any:
        self.names.add(name)
        nodes = [key for key in self._stand_ins if isinstance(key, Node) and spec_of(key) is spec]
        for key in (*nodes, f"{layout.declared.name}/{name}", name):
            if key in self._stand_ins:
                self.used.add(key)
                return self._stand_ins[key]
        return None

    def _for_call(self, graph: str, name: str, function: Any) -> Any:
        # Compared, since a callable need not be hashable.
        same = [key for key in self._stand_ins if callable(key) and key == function]
        keys = (key for key in (*same, f"{graph}/{name}", name) if key in self._stand_ins)
        return next((self._stand_ins[key] for key in keys), None)

    def _node(self, old: NodeSpec, layout: Layout) -> Any:
        stand_in, name = self._stand_in(layout, old.name, old), old.name
        new = replace(old, exits={**layout.exits[name]})
        if isinstance(new, WorkSpec):
            if new.body_for and isinstance(stand_in, Retriever):
                new.body = new.body_for(stand_in)
            elif stand_in is not None:
                new.body = Body(for_agent(stand_in, old, layout), f"The stand-in for {name!r}")
            if new.reconcile and (check := self._stand_in(layout, f"{name}.reconcile")):
                check = for_agent(check, old, layout, reconciles=True)
                new.reconcile = Body(check, f"The stand-in for the reconcile of {name!r}")
            new.undo = new.undo and self._node(new.undo, layout)
        elif isinstance(new, FlowSpec):
            self.has_flow = True
            if stand_in is not None:
                new.body = Body(stand_in, f"The stand-in for {name!r}")
            if self._stand_ins:
                new.body = with_stand_ins(new.body, partial(self._for_call, layout.declared.name))
        elif isinstance(new, ChildSpec):
            if stand_in is not None and not isinstance(stand_in, Graph):
                node = work_spec("compute", for_agent(stand_in, old, layout), {"name": name})
                return replace(node, exits=new.exits, called=new.called, deferred=new.deferred)
            new.graph = self.graph(declared_of(stand_in) if stand_in else new.graph)
        elif stand_in is not None:
            raise InvalidGraph(f"The wait {name!r} has no body to replace. Signal it, or skip it.")
        return new


def _by_name(edge: Edge, layout: Layout) -> Edge:
    name = layout.name_of
    new = replace(edge, source=name(edge.source), to=[name(each) for each in edge.to])
    new.join = None if edge.join is None else name(edge.join)
    if choose := edge.choose:
        new.choose = lambda state, item: name(choose(state, item))
    return new
