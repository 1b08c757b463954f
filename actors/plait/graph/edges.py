"""The ways out of a node, and limits, as they are declared."""

from dataclasses import dataclass, field, replace

from plait.graph.nodes import Ref, Routing


@dataclass(eq=False)
class Edge:
    """One target; or several, of which `choose` picks one; or, with a `join`, strands."""

    source: Ref
    to: list[Ref]
    label: str | None = None
    when: Routing | None = None
    choose: Routing | None = None
    join: Ref | None = None
    over: Routing | None = None
    first: bool = False
    concurrency: int | None = None


@dataclass(eq=False)
class Route:
    """An edge whose nodes are known by name."""

    edge: Edge
    number: str
    to: list[str]
    join: str | None


@dataclass(eq=False)
class Limit:
    nodes: list[Ref] = field(default_factory=list)
    pool: str | None = None
    key: Routing | None = None
    concurrency: int | None = None
    rate: int | None = None
    period: float = 1.0

    def parts(self) -> dict[str, "Limit"]:
        """By what they count, so that graphs share a count however they group or order limits."""
        parts = {}
        if self.concurrency is not None:
            parts["at once"] = replace(self, rate=None, period=0.0)
        if self.rate is not None:
            parts[f"per {float(self.period)}"] = replace(self, concurrency=None)
        return parts
