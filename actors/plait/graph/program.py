"""A checked graph, ready to run: it gives the machine its rules, and the workers their nodes."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from plait.graph.checks import check
from plait.graph.describe import shape_of
from plait.graph.edges import Limit, Route
from plait.graph.layout import Declared, Layout, shown
from plait.graph.nodes import NodeSpec, Routing, WorkSpec
from plait.graph.outcomes import describe_error
from plait.graph.watch import announce, caught
from plait.machine.fold import Fold
from plait.machine.rules import Flaw, Go, Misfit, Policy, RoutingFailed, Split
from plait.protocol.errors import InvalidValue
from plait.protocol.messages import Command, View
from plait.protocol.names import flow_of, queue_name, short_digest
from plait.protocol.patches import Patch
from plait.protocol.requests import ConversionRequest
from plait.protocol.shape import fingerprint
from plait.protocol.values import MAX_VALUE


class Program:
    def __init__(self, declared: Declared) -> None:
        self._layout = layout = Layout(declared)
        check(layout)
        self.declared, self.schema, self.nodes = declared, declared.schema, layout.nodes
        self.name, self.version, self.max_steps = (
            declared.name,
            declared.version,
            declared.max_steps,
        )
        self.max_value = MAX_VALUE
        self.validators = f"a validator or default of {self.schema.type.__name__}"
        self.local = self.schema.local
        self.shape = shape_of(layout)
        self.fingerprint = fingerprint(self.shape)
        self.queue = queue_name(self.name, self.version, "router")
        self.hook, self.on_wait = declared.on_failure, declared.on_wait
        self._policies = {name: self._policy(spec) for name, spec in self.nodes.items()}
        self._limits = list(self._scoped_limits())

    def policy(self, node: str) -> Policy:
        return self._policies[self.node(node).name]

    def node(self, name: str) -> NodeSpec:
        if name not in self.nodes:
            raise Misfit(f"it is at the node {name!r}, which this code does not have")
        return self.nodes[name]

    def load(self, view: View) -> tuple[Any, Any]:
        """The state and the item, typed, as a user's function gets them."""
        if self.schema.runs_code:
            announce(self.validators)
        try:
            item = None if view.item is None else self.schema.load_item(view.item, view.item_like)
            return self.schema.load(view.state), item
        except BaseException as error:
            raise _misfit(error) from None

    def evaluate(
        self, function: Routing, view: View, what: str, then: Callable[[Any], Any] = lambda x: x
    ) -> Any:
        """`then` converts the result, which may run more of the user's code."""
        arguments = self.load(view)
        announce(f"{what} ({function.__name__})")
        try:
            return then(function(*arguments))
        except BaseException as error:
            raise RoutingFailed(f"{what} raised {describe_error(error)}", caught(error)) from None

    def route(self, node: str, via: str, view: View) -> Go | Split:
        if via != "next":
            if via not in self._layout.exits[self.node(node).name]:
                raise Misfit(f"the node {node!r} has lost its on_{via}")
            return Go(self._layout.exits[node][via], via)
        if node not in self._layout.routes:
            raise Misfit(f"it is at the node {node!r}, which this code does not have")
        *conditional, last = self._layout.routes[node]
        for route in conditional:
            if self._holds(node, route, view):
                return Go(route.to[0], route.number)
        if last.join is not None:
            return self._split(node, last, last.join, view)
        if last.edge.choose is None:
            return Go(last.to[0], last.number)
        chosen = self.evaluate(last.edge.choose, view, f"the branch at {shown(node)}")
        if (name := self._layout.name_of(chosen)) not in last.to:
            raise RoutingFailed(
                f"the branch at {shown(node)} chose {name!r:.80}, which is not in its to= "
                f"({', '.join(map(shown, last.to))})"
            )
        return Go(name, last.number)

    def has_one_way_on(self, node: str) -> bool:
        """Whether a success there leads to one node, which no function of the user's picks."""
        routes = self._layout.routes.get(node, ())
        return len(routes) == 1 and not (routes[0].edge.choose or routes[0].join)

    def lanes(
        self, node: str, pool: str, view: View, *, strict: bool, alias: str = ""
    ) -> list[list[Any]]:
        lanes = []
        for scope, nodes, limit in self._limits:
            if not (node in nodes or alias in nodes if nodes else limit.pool in (None, pool)):
                continue
            what = f"the key of a limit on {node!r}"
            try:
                key = limit.key and self.evaluate(limit.key, view, what, str)
            except (RoutingFailed, Misfit):
                if strict:
                    raise
                key = None
            lane = "#" + short_digest(scope, str(key))
            counts = (each and min(each, sys.maxsize) for each in (limit.concurrency, limit.rate))
            lanes.append([lane, *counts, limit.period])
        return lanes

    def defaults(self, state: dict[str, Any]) -> Patch:
        announce(self.validators)
        try:
            return self.schema.missing(state)
        except BaseException as error:
            raise _misfit(error) from None

    def conversion(self, fold: Fold) -> ConversionRequest | None:
        rounds = self.declared.rounds
        return rounds.plan.conversion(fold, self) if rounds else None

    def is_closure(self, command: Command) -> bool:
        """Whether it is for a call that only its flow's code can give, and that is no node."""
        return bool(flow_of(command.step)) and self.declared.rounds is None

    def flaw(self, state: dict[str, Any], patch: Patch | None = None) -> Flaw | None:
        announce(self.validators)
        try:
            if patch is None:
                self.schema.check(state)
            else:
                self.schema.check_patch(state, patch)
        except BaseException as error:
            return _flaw(error)
        return None

    def _holds(self, node: str, route: Route, view: View) -> bool:
        when = route.edge.when
        assert when
        what = f"the condition from {shown(node)} to {shown(route.to[0])}"
        return bool(self.evaluate(when, view, what, bool))

    def _split(self, node: str, route: Route, join: str, view: View) -> Split:
        edge, items, like = route.edge, None, None
        if over := edge.over:
            items, like = self.evaluate(
                over,
                view,
                f"over= of the map at {shown(node)}",
                lambda found: self.schema.dump_items(found, self.max_value),
            )
        return Split(route.to, join, edge.first, edge.concurrency, items, like)

    def _policy(self, spec: NodeSpec) -> Policy:
        queue, undo = self.shape["nodes"][spec.name]["queue"], self._layout.undos.get(spec.name)
        exits = frozenset(spec.exits)
        if not isinstance(spec, WorkSpec):
            return Policy(spec.kind, queue, exits=exits, undo=undo, yields_to=spec.yields_to)
        retries = (spec.attempts, spec.backoff, spec.grace)
        return Policy(
            spec.kind, queue, spec.effect, *retries, exits, undo, spec.yields_to, spec.pool
        )

    def _scoped_limits(self) -> Iterator[tuple[str, list[str], Limit]]:
        """A pool's limit is shared by all graphs that declare it, and any limit by all versions."""
        seen: Counter[str] = Counter()
        for limit, nodes in self._layout.limited:
            owner = ["pool", limit.pool] if limit.pool else ["graph", self.name, *nodes]
            for measure, part in limit.parts().items():
                scope = repr([*owner, limit.key is not None, measure])
                seen[scope] += 1
                yield f"{scope}{seen[scope]}", nodes, part


def _flaw(error: BaseException) -> Flaw:
    why = str(error) if isinstance(error, InvalidValue) else f"it raised {describe_error(error)}"
    return Flaw(why, caught(error))


def _misfit(error: BaseException) -> Misfit:
    why, traceback = _flaw(error)
    return Misfit(f"its state does not fit the schema: {why}", traceback)
