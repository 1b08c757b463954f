"""Random graphs. Each part is built backwards, from the node that follows it."""

from functools import cache
from random import Random
from typing import Annotated, TypedDict
from unittest.mock import patch

from plait import END, START, Graph, Passage, append, local
from plait.graph.schema import StateSchema
from tests.simulator.flows import FlowBuilder
from tests.simulator.world import GRACE, World


class State(TypedDict, total=False):
    notes: Annotated[list[str], append]  # the name of each node that has a body
    mail: Annotated[list[str], append]
    answer: Annotated[bool, local]
    found: Annotated[list[str], local]
    tenant: str


class _Shelf:
    async def retrieve(self, query):
        return [Passage(query, "shelf")]


@cache
def _schema(state) -> StateSchema:
    """Building it would take a large part of a seed's time."""
    schema = StateSchema(state)
    schema.json_schema = cache(schema.json_schema)
    return schema


class Builder:
    def __init__(
        self, name: str, random: Random, world: World, version: str = "1", *, flows: bool = False
    ) -> None:
        self._random, self._world, self._names = random, world, iter(range(1000))
        with patch("plait.graph.graph.StateSchema", _schema):
            self.graph = Graph(name, State, version=version)
        self._undoes = random.random() < 0.4
        self._extras = Random(repr(random.getstate()))  # so that a seed's graph keeps its outline
        self._repeats, self._flows = False, flows

    def build(self, depth: int, theme: str | None = None) -> Graph:
        graph, random = self.graph, self._random
        self._has_mail = random.random() < 0.4
        first = self._sequence(END, depth)
        if theme == "restore" and random.random() < 0.6:
            first = (
                self._flow(first, 0, detour=True)
                if self._flows
                else self._detour(self._tool(first, 0))
            )
        if theme == "lethal routing":
            first = self._sequence(self._lethal(first), 0)
        if self._has_mail:
            graph.edge(graph.drain("inbox", into="mail"), first)
        graph.edge(START, "inbox" if self._has_mail else first)
        if random.random() < 0.25:
            graph.limit(key=lambda s: s.get("tenant"), concurrency=random.randint(1, 2))
        if self._flows and random.random() < 0.15 and "other" in self._pools():
            graph.limit(pool="other", concurrency=1)
        if random.random() < 0.1:
            graph.limit(rate=4, per=0.3)
        if random.random() < 0.3:

            @graph.on_failure(backoff=0.02)
            async def hook(state, ctx):
                await self._world.work(ctx)

        if self._extras.random() < 0.3:

            @graph.on_wait(backoff=0.02)
            async def told(state, ctx):
                await self._world.work(ctx)

        return graph

    def _pools(self) -> set[str]:
        return {pool for flow in self.graph._declared.flows for pool in flow.pools}

    def _sequence(self, then: str, depth: int) -> str:
        simple = [self._tool] * 5 + [self._pure] * 2 + [self._wait, self._retrieve]
        if self._flows:
            simple = [self._flow] * 6 + [self._tool, self._pure, self._wait]
        nested = [self._fork, self._map, self._child, self._loop, self._branch] if depth else []
        for _ in range(self._random.randint(1, 2 + min(depth, 1) if depth else 1)):
            then = self._random.choice(simple + nested)(then, depth - 1)
        return then

    def _repeated(self, then: str, depth: int) -> str:
        before, self._repeats = self._repeats, True
        first = self._sequence(then, depth)
        self._repeats = before
        return first

    def _name(self, kind: str) -> str:
        name = f"{kind}{next(self._names)}"
        if self._repeats:
            self._world.repeating.add(name)
        return name

    def _options(self, then: str) -> dict:
        random = self._random
        return {
            "attempts": random.randint(1, 3),
            "backoff": 0.02,
            "timeout": random.choice([None, None, 0.25]),
            "on_error": random.choice([None, then]),
            "pool": random.choice([None, None, "other"]),
        }

    def _pure(self, then: str, depth: int) -> str:
        declare = self._random.choice([self.graph.model, self.graph.compute])
        name = self._name("body")

        async def body(state, ctx):
            await self._world.work(ctx)
            return {"notes": [name]}

        self.graph.edge(declare(body, name=name, **self._options(then)), then)
        return name

    def _tool(self, then: str, depth: int) -> str:
        name, options = self._name("body"), self._options(then)
        if self._has_mail and self._random.random() < 0.3:
            options |= {"yields_to": "inbox", "on_yield": then}
        tool = self._effect(self.graph.tool, name, {"notes": [name]}, name=name, **options)
        if self._undoes and self._random.random() < 0.7:
            self._effect(tool.undo, f"{name}.undo", {}, backoff=0.02)
        self.graph.edge(name, then)
        return name

    def _effect(self, declare, known_as: str, patch: dict, **options):
        idempotent = self._random.random() < 0.3

        async def body(state, ctx):
            await self._world.act(ctx, known_as, honours_key=idempotent)
            return patch

        async def find(state, ctx):
            return await self._world.find(ctx, known_as, patch)

        node = declare(body, idempotent=idempotent, **options)
        if self._random.random() < 0.6:
            node.reconcile(find, grace=GRACE)
        return node

    def _flow(self, then: str, depth: int, *, detour: bool = False) -> str:
        name, on_error = self._name("body"), self._random.choice([None, then])
        builder = FlowBuilder(self._random, self._world, self._name, undoes=self._undoes)
        body = builder.build(name, detour=detour)
        self.graph.edge(self.graph.flow(body, name=name, on_error=on_error, pools=["other"]), then)
        return name

    def _retrieve(self, then: str, depth: int) -> str:
        name = self.graph.retrieve(self._name("find"), _Shelf(), query="q", into="found")
        self.graph.edge(name, then)
        return name

    def _wait(self, then: str, depth: int) -> str:
        graph, random, name = self.graph, self._random, self._name("wait")
        timed = random.choice([{}, {"timeout": 0.3, "on_timeout": then}, {"timeout": 0.6}])
        match random.choice(["question", "question", "sleep", "mailbox"]):
            case "question":
                yields = self._has_mail and random.random() < 0.3
                timed |= {"yields_to": "inbox", "on_yield": then} if yields else {}
                key = "shared" if self._extras.random() < 0.5 else None
                graph.wait(name, into="answer", ask="?", key=key, **timed)
            case "sleep":
                graph.sleep(name, random.random() / 3)
            case "mailbox":
                graph.wait(name, into="mail", mailbox=True, **timed)
        graph.edge(name, then)
        return name

    def _junction(self, then: str | None = None) -> str:
        async def nothing():
            return None

        name = self.graph.compute(nothing, name=self._name("junction")).name
        if then:
            self.graph.edge(name, then)
        return name

    def _fork(self, then: str, depth: int) -> str:
        source, first = self._junction(), self._random.random() < 0.35
        join = then if then == END or self._random.random() < 0.3 else self._junction(then)
        to = [self._sequence(join, depth) for _ in range(2)]
        self.graph.fork(source, to=to, join=join, first=first)
        return source

    def _map(self, then: str, depth: int) -> str:
        source, join, items = self._junction(), self._junction(then), self._random.randint(0, 3)
        to, at_once = self._repeated(join, depth), self._random.choice([None, 1, 2])
        self.graph.map(source, over=lambda: range(items), to=to, join=join, concurrency=at_once)
        return source

    def _child(self, then: str, depth: int) -> str:
        name = self._name("child")
        inner = Builder(f"{self.graph.name}-{name}", self._random, self._world, self.graph.version)
        inner._names, inner._repeats, inner._flows = self._names, self._repeats, self._flows
        on_error = self._random.choice([None, then])
        self.graph.child(
            name, inner.build(depth), output=lambda: {"notes": [name]}, on_error=on_error
        )
        self.graph.edge(name, then)
        return name

    def _loop(self, then: str, depth: int) -> str:
        name = self._name("body")

        async def again():
            return {"notes": [name]}

        self.graph.compute(again, name=name)
        first = self._repeated(name, depth)
        self.graph.edge(name, first, when=lambda s: s["notes"].count(name) < 2)
        self.graph.edge(name, then)
        return first

    def _detour(self, then: str) -> str:
        """The steps that follow have other keys if the model says otherwise."""
        name, to = self._name("guess"), [self._junction(then), then]

        async def guess(state, ctx):
            return {"answer": await self._world.guess(ctx)}

        self.graph.model(guess, name=name, backoff=0.02)
        self.graph.branch(name, lambda s: to[s["answer"]], to=to)
        return name

    def _lethal(self, then: str) -> str:
        graph, source = self.graph, self._junction()

        def lethal(state):
            self._world.killer.in_routing(state)
            return [True]

        match self._random.choice(["when", "over", "ask"]):
            case "when":
                graph.edge(source, self._junction(then), when=lambda s: bool(lethal(s)))
                graph.edge(source, then)
            case "over":
                join = self._junction(then)
                graph.map(source, over=lethal, to=self._junction(join), join=join)
            case "ask":
                graph.wait(wait := self._name("wait"), into="answer", ask=lethal)
                graph.edge(source, wait)
                graph.edge(wait, then)
        return source

    def _branch(self, then: str, depth: int) -> str:
        source, to = self._junction(), [self._sequence(then, depth), then]
        self.graph.branch(source, lambda s: to[len(s["notes"]) % 2], to=to)
        return source
