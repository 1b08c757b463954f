"""A graph's declarations, and the same with every reference resolved to a name."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from plait.graph.edges import Edge, Limit, Route
from plait.graph.nodes import (
    ChildSpec,
    FlowSpec,
    Node,
    NodeSpec,
    Ref,
    RoundsSpec,
    WorkSpec,
    spec_of,
)
from plait.graph.schema import StateSchema
from plait.protocol.names import END, START


@dataclass(eq=False)
class Declared:
    name: str
    version: str
    schema: StateSchema[Any]
    max_steps: int | None
    deadline: float | None
    nodes: dict[str, NodeSpec] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    schedules: list[Any] = field(default_factory=list)
    on_failure: str | None = None  # the names of its hooks
    on_wait: str | None = None

    @property
    def children(self) -> list["Declared"]:
        return [spec.graph for spec in self.nodes.values() if isinstance(spec, ChildSpec)]

    @property
    def family(self) -> list["Declared"]:
        family = [self]
        for each in family:
            family += [child for child in each.children if child not in family]
        return family

    @property
    def can_undo(self) -> bool:
        specs = (spec for each in self.family for spec in each.nodes.values())
        return any(isinstance(s, FlowSpec) or (isinstance(s, WorkSpec) and s.undo) for s in specs)

    @property
    def flows(self) -> list[FlowSpec]:
        return [spec for spec in self.nodes.values() if isinstance(spec, FlowSpec)]

    @property
    def rounds(self) -> RoundsSpec | None:
        return next((spec for spec in self.nodes.values() if isinstance(spec, RoundsSpec)), None)


class Layout:
    def __init__(self, declared: Declared) -> None:
        self.declared = declared
        self.flaws: list[str] = []
        self.nodes = dict(declared.nodes)
        self.undos: dict[str, str] = {}
        for spec in declared.nodes.values():
            if undo := _undo_of(spec):
                if self.nodes.setdefault(undo.name, undo) is not undo:
                    self.flaws.append(f"two nodes are named {undo.name!r}: rename one with name=")
                self.undos[spec.name] = undo.name
        self.routes: dict[str, list[Route]] = defaultdict(list)
        for edge in declared.edges:
            self._add_route(edge)
        self.exits = {
            name: {via: self._find(to, f"on_{via} of {name!r}") for via, to in spec.exits.items()}
            for name, spec in self.nodes.items()
        }
        self.limited = [
            (limit, sorted(self._limited(node) for node in limit.nodes))
            for limit in declared.limits
        ]

    def name_of(self, ref: Ref) -> str:
        if isinstance(ref, str):
            return ref
        if isinstance(ref, Node) and self.nodes.get(ref.name) is spec_of(ref):
            return ref.name
        function = ref.__wrapped__ if isinstance(ref, Node) else ref
        specs = (spec for spec in self.nodes.values() if isinstance(spec, WorkSpec | FlowSpec))
        names = [spec.name for spec in specs if spec.body.function == function]
        return names[0] if len(names) == 1 else str(getattr(ref, "__name__", ref))

    def successors(self, node: str, *, over_forks: bool = False) -> Iterator[str]:
        """With `over_forks`, a fork leads straight to its join, as the strand that forks does."""
        for route in self.routes.get(node, ()):
            if route.join is None or not over_forks:
                yield from route.to
            if route.join is not None:
                yield route.join
        yield from self.exits.get(node, {}).values()
        if isinstance(self.nodes.get(node), RoundsSpec):
            yield from (name for name, spec in self.nodes.items() if spec.called)

    def _add_route(self, edge: Edge) -> None:
        source = self._find(edge.source, "an edge")
        where = f"an edge from {shown(source)}"
        to = [self._find(target, where) for target in edge.to]
        join = None if edge.join is None else self._find(edge.join, where)
        self.routes[source].append(Route(edge, str(len(self.routes[source]) + 1), to, join))

    def _limited(self, ref: Ref) -> str:
        """Where there is a flow, a name that is no node's may be that of a call."""
        unnamed = self.declared.flows or ((rounds := self.declared.rounds) and not rounds.closed)
        return self.name_of(ref) if unnamed else self._find(ref, "a limit")

    def _find(self, ref: Ref, where: str) -> str:
        name = self.name_of(ref)
        if name not in self.nodes and name not in (START, END):
            near = get_close_matches(name, self.nodes, n=1)
            remedy = f"did you mean {near[0]!r}?" if near else "declare it, or mend the name"
            self.flaws.append(f"{where} names {name!r}, which is not a node: {remedy}")
        return name


def _undo_of(spec: NodeSpec) -> NodeSpec | None:
    if isinstance(spec, ChildSpec) and spec.graph.can_undo and not spec.called:
        return replace(spec, name=f"{spec.name}.undo", exits={}, duty="undo")
    return spec.undo if isinstance(spec, WorkSpec) else None


def shown(node: str) -> str:
    return {START: "START", END: "END"}.get(node) or repr(node)
