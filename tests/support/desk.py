"""Graphs that people decide on, run by a worker whose code the console does not have."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from playwright.async_api import Locator, Page
from pydantic import AfterValidator, BaseModel, Field

from plait import END, START, Context, Graph, Run, Runtime
from plait.agents import ScriptedModel, agent, tool
from plait.client.session import session_of
from plait.store.links import make_link
from plait.store.tokens import SCOPES
from tests.support.console import Site


def _lucky(number: int) -> int:
    if number == 13:
        raise ValueError("13 is unlucky")
    return number


Lucky = Annotated[int, AfterValidator(_lucky)]


class Line(BaseModel):
    item: str
    count: int = Field(1, ge=1)


class Booking(BaseModel):
    name: str = Field(description="As on the passport.")
    seats: Lucky = Field(2, ge=1)
    price: Decimal = Decimal("1.50")
    weight: float | None = 7.5
    day: date | None = None
    leaves: datetime | None = None
    guests: list[str] = ["Ann"]
    meals: list[Literal["lunch", "dinner"]] = []
    lines: list[Line] = []


class Asked(BaseModel):
    about: Any = "Go ahead?"
    ok: bool | None = None
    booking: Booking | None = None
    number: Lucky | None = None
    receipt: int | None = None


def _asking(name: str, into: str, **options: Any) -> Graph[Asked]:
    graph = Graph(name, Asked)
    graph.wait("ask", into=into, **{"ask": lambda state: state.about, **options})
    graph.chain(START, "ask", END)
    return graph


@dataclass
class Desk:
    site: Site
    runtime: Runtime = field(init=False)
    paid: list[tuple[str, Any]] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    thinking: asyncio.Event = field(default_factory=asyncio.Event)
    may_reply: asyncio.Event = field(default_factory=asyncio.Event)

    def graphs(self) -> list[Graph[Any]]:
        @tool(approval=True)
        async def refund(order: str, amount: Lucky, fee: Decimal = Decimal(0)) -> str:
            """Pay money back."""
            self.paid.append((order, amount + fee))
            return "Refunded."

        async def pay(order: str) -> int:
            """Pay an order. The first try ends in doubt."""
            if order not in self.dropped:
                self.dropped.append(order)
                raise OSError(f"the line dropped for {order}")
            self.paid.append((order, None))
            return 1

        def calls(request: Any) -> Any:
            """The prompt lists the calls to make."""
            if len(request.messages) > 1:
                return "Done."
            return [tuple(each) for each in json.loads(request.messages[0]["content"])]

        async def slowly(request: Any) -> str:
            self.thinking.set()
            await self.may_reply.wait()
            return "Noted."

        billing = Graph("billing", Asked)

        @billing.flow
        async def bill(state: Asked, ctx: Context) -> dict[str, Any]:
            return {"receipt": await ctx.call(pay, {"order": state.about})}

        billing.chain(START, "bill", END)
        each = Graph("each", Asked)
        each.wait("ask", into="ok", ask=lambda state: "Send it?")
        each.map(START, over=lambda state: state.about, to="ask", join=END)
        each.edge("ask", END)
        return [
            each,
            _asking("yes", "ok"),
            _asking("soon", "ok", timeout="72h", allow="board"),
            _asking("book", "booking"),
            _asking("numbers", "number", ask=None, mailbox=True),
            _asking("drafts", "ok", mailbox=True),
            billing,
            agent("clerk", ScriptedModel(calls), tools=[refund, pay]),
            agent("talk", ScriptedModel(slowly), chat=True),
        ]

    async def park(self, graph: str, id: str = "r", **input: Any) -> Run[Any]:
        run = await self.runtime.start(graph, input, id=id)
        await run.settled(30)
        return run

    async def call(self, *calls: tuple[str, dict[str, Any]]) -> Run[Any]:
        return await self.park("clerk", prompt=json.dumps(calls))

    async def open(self, page: Page, path: str, name: str | None = None) -> Locator:
        """Returns the page's cards."""
        token = await self.site.tokens.create(name, SCOPES) if name else self.site.admin
        await page.context.add_cookies([{"name": "plait_token", "value": token, "url": self.url}])
        await page.goto(self.url + path)
        return page.locator("article")

    async def link(self, run: Run[Any]) -> str:
        token, [wait] = await self.site.tokens.find(self.site.admin), (await run.snapshot()).waits
        assert token
        return self.url + make_link(token, run.id, wait.name, wait.step, time.time() + 600)

    async def count(self, run: Run[Any], type: str) -> int:
        events = session_of(run).store.events(run.id)
        return len([event async for event in events if event.type == type])

    @property
    def url(self) -> str:
        return self.site.url


async def update(page: Page) -> None:
    """What a page does by itself every few seconds."""
    await page.evaluate(
        "new Promise(shown => document.dispatchEvent(new CustomEvent('sent', {detail: {shown}})))"
    )


@asynccontextmanager
async def working(site: Site, folder: Path) -> AsyncIterator[Desk]:
    desk = Desk(site)
    async with Runtime(*desk.graphs(), log=f"sqlite:///{folder / 'plait.db'}") as desk.runtime:
        try:
            yield desk
        finally:
            desk.may_reply.set()
