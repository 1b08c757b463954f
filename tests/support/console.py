"""A console on a loopback port, with graphs that ask every kind of question."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import uvicorn
from pydantic import BaseModel, Field

from plait import END, START, Fail, File, Graph, Run, Runtime
from plait.agents import Approval, Price, ScriptedModel, agent, tool
from plait.client.session import session_of
from plait.store.tokens import SCOPES, Tokens
from plait.web.app import create_app
from tests.support.waiting import until

MARKUP = '<img src=x onerror="document.title=1">'


class Order(BaseModel):
    size: Literal["small", "large"]
    count: int = Field(ge=1)
    note: str = "none"
    gift: bool = False


class Answers(BaseModel):
    text: str = "Go ahead?"
    ok: bool | None = None
    order: Order | None = None
    page: File | None = None


def asking(name: str, into: str, **options: Any) -> Graph[Answers]:
    graph = Graph(name, Answers)
    graph.wait("ask", into=into, ask=lambda state: state.text, **options)
    graph.chain(START, "ask", END)
    return graph


def paying() -> Graph[Answers]:
    graph, tried = Graph("pay", Answers), set()

    @graph.tool
    async def charge(state: Answers) -> dict[str, Any]:
        if state.text not in tried:
            tried.add(state.text)
            raise Fail("declined") if state.text == "fail" else OSError("the line dropped")
        return {"ok": True}

    graph.chain(START, "charge", END)
    return graph


@tool(approval=Approval(allow="finance"))
async def refund(order: str, amount: int) -> str:
    """Pay money back."""
    return f"Refunded {amount} for {order}."


class HeldModel(ScriptedModel):
    """A fake model that, having streamed its text, waits to be let go."""

    go: asyncio.Event

    async def complete(self, request: Any, progress: Any) -> Any:
        reply = await super().complete(request, progress)
        if reply["content"]:
            await self.go.wait()
        return reply


@dataclass
class Site:
    url: str
    runtime: Runtime
    tokens: Tokens
    admin: str
    model: HeldModel

    async def park(self, graph: str, id: str, **input: Any) -> Run[Any]:
        run = await self.runtime.start(graph, input, id=id, labels={"team": graph})
        await run.settled(30)
        return run


@asynccontextmanager
async def serving(folder: Path) -> AsyncIterator[Site]:
    script = [("refund", {"order": "A-7", "amount": 140}), "Your money is on its way."]
    model = HeldModel(script, price=Price(300, 1500))
    model.go = asyncio.Event()
    leave, parent = asking("leave", "ok"), Graph("parent", Answers)
    parent.child("inner", leave, input=lambda state: {}, output=lambda child: {"ok": child.ok})
    parent.chain(START, "inner", END)
    graphs = [leave, parent, asking("strict", "ok", allow="finance"), asking("shop", "order")]
    graphs += [paying(), agent("support", model, tools=[refund])]
    graphs += [agent("chat", ScriptedModel(["Hello.", "Still here."]), chat=True)]
    async with Runtime(*graphs, log=f"sqlite:///{folder / 'plait.db'}") as runtime:
        tokens = Tokens(session_of(runtime).store.database)
        admin = await tokens.create("finance-desk", SCOPES, ["finance"])
        server = uvicorn.Server(uvicorn.Config(create_app(runtime), log_config=None, ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            task = asyncio.create_task(server.serve([listener]))
            try:
                await until(lambda: server.started)
                yield Site(url, runtime, tokens, admin, model)
            finally:
                model.go.set()
                server.should_exit = True
                await task
