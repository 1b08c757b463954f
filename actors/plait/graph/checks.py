"""What `graph.check()` looks for. Each flaw names its node and the remedy."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from plait.graph.edges import Route
from plait.graph.layout import Layout, shown
from plait.graph.nodes import WaitSpec, WorkSpec
from plait.graph.retriever import can_hold_passages
from plait.protocol.errors import InvalidGraph
from plait.protocol.names import END, START


def check(layout: Layout) -> None:
    found = [*layout.flaws, *_edges(layout), *_reach(layout), *_fields(layout), *_limits(layout)]
    found += rounds.plan.flaws(layout) if (rounds := layout.declared.rounds) else []
    if flaws := list(dict.fromkeys(found)):
        listed = "".join(f"\n  - {flaw}" for flaw in flaws)
        raise InvalidGraph(f"The graph {layout.declared.name!r} is malformed:{listed}")


def _edges(layout: Layout) -> Iterator[str]:
    if END in layout.routes:
        yield "an edge leaves END: remove it"
    routed = (n for n, spec in layout.nodes.items() if spec.duty == "node" and not spec.called)
    for name in (START, *routed):
        node, routes = shown(name), layout.routes.get(name, [])
        if not routes:
            yield f"{node} is a dead end: add an edge from it, to END if the run ends there"
        elif all(route.edge.when for route in routes):
            yield (
                f"{node} is a dead end when none of its conditions holds: "
                "add a last edge without when="
            )
        elif not all(route.edge.when for route in routes[:-1]):
            if routes[-1].edge.when:
                yield f"{node} has an edge after its unconditional one: declare that one last"
            if sum(not route.edge.when for route in routes) > 1:
                yield (
                    f"{node} has a second unconditional edge, which would never be taken: "
                    "to run both, use graph.fork; to choose, give the first a when="
                )
        for target in layout.successors(name):
            if target == START:
                yield f"an edge from {node} leads to START: lead it to the first node"
            elif target in layout.nodes and layout.nodes[target].duty != "node":
                yield f"an edge from {node} leads to {target!r}, which runs by itself: remove it"
        for route in routes:
            if not route.to:
                yield f"an edge from {node} has an empty to=: name its nodes"
            elif route.join is not None:
                yield from _fork(layout, name, route, route.join)


def _fork(layout: Layout, source: str, route: Route, join: str) -> Iterator[str]:
    what = f"the {'map' if route.edge.over else 'fork'} at {shown(source)}"
    for first in route.to:
        if first in (join, END):
            yield f"{what} starts a strand at {shown(first)}: a strand needs a node before its join"
            continue
        own = _reachable(layout, [first], stop=join, over_forks=True)
        if join != END and END in own:
            leaks = [
                n for n in sorted(own - {join}) if END in layout.successors(n, over_forks=True)
            ]
            yield (
                f"a strand of {what} can leave through {shown(leaks[0])} to END: "
                f"lead it to the join {shown(join)}"
            )
        elif join not in own:
            yield (
                f"the strand of {what} that starts at {first!r} never reaches {shown(join)}: "
                "add an edge to it"
            )
        elif source in _inside(layout, first, join):
            yield (
                f"a strand of {what} leads back to {shown(source)} before its join: "
                f"loop from {shown(join)} instead"
            )


def _inside(layout: Layout, first: str, join: str) -> set[str]:
    """The nodes that a strand can run, with those of the strands that it forks."""
    strands, nodes = [(first, join)], set[str]()
    for start, stop in strands:
        own = _reachable(layout, [start], stop=stop, over_forks=True) - {stop}
        nodes |= own
        routes = (route for node in own for route in layout.routes.get(node, ()))
        inner = {(to, route.join) for route in routes if route.join for to in route.to}
        strands += inner.difference(strands)
    return nodes


def _reach(layout: Layout) -> Iterator[str]:
    reached = _reachable(layout, [START])
    for name, spec in layout.nodes.items():
        if spec.duty == "node" and name not in reached:
            yield f"{name!r} is unreachable: add an edge to it, or remove it"
        if name in (START, END):
            yield f"the name {name!r} is reserved: choose another"


def _reachable(
    layout: Layout, firsts: Iterable[str], *, stop: str | None = None, over_forks: bool = False
) -> set[str]:
    reached, pending = set(firsts), list(firsts)
    for node in pending:
        if node != stop:
            new = set(layout.successors(node, over_forks=over_forks)) - reached
            reached |= new
            pending += new
    return reached


def _fields(layout: Layout) -> Iterator[str]:
    schema = layout.declared.schema
    specs = [spec for spec in layout.nodes.values() if isinstance(spec, WaitSpec | WorkSpec)]
    mailboxes = {s.name for s in specs if isinstance(s, WaitSpec) and s.mailbox == s.name}
    for spec in specs:
        if spec.into is not None and spec.into not in schema.reducers:
            near = get_close_matches(str(spec.into), schema.reducers, n=1)
            remedy = f"did you mean {near[0]!r}?" if near else "add it to the state"
            yield f"{spec.name!r} has into={spec.into!r}, which is not a field: {remedy}"
        elif (
            spec.kind == "retrieve" and spec.into and not can_hold_passages(schema, spec.into or "")
        ):
            yield (
                f"{spec.name!r} retrieves into {spec.into!r}, which cannot hold passages: "
                "declare it as list[Passage], list[dict], list[str] or str"
            )
        elif getattr(spec, "item", False) and schema.reducers.get(spec.into or "") != "append":
            yield f"{spec.name!r} has item=True: give it into= a field that appends"
        named = (spec.mailbox if isinstance(spec, WaitSpec) else None, spec.yields_to)
        for mailbox in (each for each in named if each is not None and each not in mailboxes):
            yield f"{spec.name!r} names {mailbox!r}, which is not a wait with mailbox=True"


def _limits(layout: Layout) -> Iterator[str]:
    pools = {spec.pool for spec in layout.nodes.values() if isinstance(spec, WorkSpec)}
    pools.update(*(flow.pools for flow in layout.declared.flows))
    for limit, nodes in layout.limited:
        if limit.pool is not None and limit.pool not in pools:
            yield f"a limit names the pool {limit.pool!r}, which no node is in: mend the name"
        for name in nodes:
            if name in layout.nodes and not isinstance(layout.nodes[name], WorkSpec):
                yield f"a limit names {name!r}, which has no body to limit: name a node or a call"
