"""Runs that need an operator, on the log of a console."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel

from plait import END, START, Context, Fail, Graph, Run, Runtime, append
from plait.client.session import session_of
from tests.support.console import asking
from tests.support.waiting import until


class Batch(BaseModel):
    items: list[str] = []
    sent: Annotated[list[str], append] = []
    ok: bool | None = None


@dataclass
class Troubles:
    runtime: Runtime = field(init=False)
    bad: set[str] = field(default_factory=lambda: {"invoice-137"})
    go: asyncio.Event = field(default_factory=asyncio.Event)  # lets slow steps finish
    steps: asyncio.Queue[int] = field(default_factory=asyncio.Queue)  # for `indexing` to report

    async def park(self, graph: str, id: str, input: Any = None, **options: Any) -> Run[Any]:
        run = await self.runtime.start(graph, input, id=id, **options)
        await run.settled(30)
        return run

    async def has_ended(self, run: str) -> bool:
        return bool((await session_of(self.runtime).row(run)).end)

    def mailing(self, name: str = "mailing", *, undo: bool = False) -> Graph[Batch]:
        """When a bad item fails, the two after it are under way, and they then succeed."""
        graph, begun = Graph(name, Batch), set()

        @graph.tool(idempotent=True)
        async def send(state: Batch, ctx: Context) -> Any:
            begun.add(ctx.item)
            place = state.items.index(ctx.item)
            if ctx.item in self.bad:
                await until(lambda: begun >= {*state.items[place : place + 3]})
                raise Fail("no such address")
            if self.bad & {*state.items[:place]}:
                await until(lambda: self.has_ended(ctx.run_id))
            return {"sent": [ctx.item]}

        if undo:
            send.undo(lambda: None)

        graph.map(START, over=lambda state: state.items, to=send, join=END, concurrency=3)
        graph.edge(send, END)
        return graph

    def booking(self) -> Graph[Batch]:
        """Its undo is slow. Given items, it fails after it has booked."""
        graph = Graph("booking", Batch)

        book = graph.tool(lambda: {"sent": ["room"]}, name="book")

        @book.undo
        async def release(state: Batch) -> None:
            await self.go.wait()
            if "room" in self.bad:
                raise Fail("the hotel refused")

        def check(state: Batch) -> None:
            if state.items:
                raise Fail("overbooked")

        graph.chain(START, book, graph.compute(check), graph.wait("confirm", into="ok"), END)
        return graph

    def indexing(self) -> Graph[Batch]:
        graph = Graph("indexing", Batch)

        @graph.tool(idempotent=True)
        async def index(ctx: Context) -> None:
            while pages := await self.steps.get():
                ctx.progress({"pages": pages})

        graph.chain(START, index, END)
        return graph


def rendering() -> Graph[Batch]:
    graph = Graph("rendering", Batch)
    graph.chain(START, graph.tool(lambda: None, name="render", pool="big gpu"), END)
    return graph


def asking_each() -> Graph[Batch]:
    graph = Graph("each", Batch)
    one = asking("one", "ok")
    graph.child("ask", one, input=lambda state: {}, output=lambda child: {})
    graph.map(START, over=lambda state: state.items, to="ask", join=END)
    graph.edge("ask", END)
    return graph


def reviewing(wait: str) -> Graph[Batch]:
    """A run that waits under one name is stalled by code that has another."""
    graph = Graph("reviewing", Batch)
    graph.chain(START, graph.wait(wait, into="ok"), END)
    return graph


def invoices(count: int) -> dict[str, list[str]]:
    return {"items": [f"invoice-{number}" for number in range(count)]}


@asynccontextmanager
async def troubled(folder: Path) -> AsyncIterator[Troubles]:
    """The paused run `review` stalls once it is resumed. Nobody serves the pool `big gpu`."""
    log, it = f"sqlite:///{folder / 'plait.db'}", Troubles()
    async with Runtime(reviewing("check"), log=log) as it.runtime:
        await it.park("reviewing", "review")
        await (run := it.runtime.run("review")).pause()
        await run.signal("check", True)
    graphs = [it.mailing(), it.booking(), it.indexing(), rendering(), asking_each()]
    graphs.append(it.mailing("recalling", undo=True))
    async with Runtime(*graphs, reviewing("sign"), log=log, pools=["default"]) as it.runtime:
        try:
            yield it
        finally:
            it.go.set()
            it.steps.put_nowait(0)
