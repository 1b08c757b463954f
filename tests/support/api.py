"""A real server on loopback, with a runtime beside it and graphs to call it about."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from plait import END, START, Client, Context, Graph, Runtime, append
from plait.client.session import session_of
from plait.store.tokens import SCOPES, Tokens
from plait.web.app import create_app
from plait.web.server import WebServer, listen


class Case(BaseModel):
    amount: int = 0
    approved: bool = False
    notes: Annotated[list[str], append] = []
    extra: Any = None


refund = Graph("refund", Case)
refund.wait("approval", into="approved", ask=lambda s: f"Refund {s.amount}?", allow="finance")
refund.chain(START, "approval", END)

chat = Graph("team/chat", Case)
chat.wait("mail", into="notes", mailbox=True)
chat.edge(START, "mail")
chat.edge("mail", END, when=lambda s: "bye" in s.notes)
chat.edge("mail", "mail")

parent = Graph("parent", Case)
parent.child("inner", refund, input=lambda s: {"amount": s.amount}, output=lambda s: {})
parent.chain(START, "inner", END)

shaky, talk = Graph("shaky", Case), Graph("talk", Case)


@shaky.tool
def pay(state: Case):
    raise ConnectionError("the bank hung up")


@talk.model
async def speak(state: Case, ctx: Context):
    while word := await ctx.deps.get():
        ctx.emit(word)


shaky.chain(START, pay, END)
talk.chain(START, speak, END)


def at(run: str, action: str = "") -> str:
    return f"/api/v1/runs/{quote(run, safe='')}{action and '/'}{action}"


@dataclass
class Api:
    http: httpx.AsyncClient  # it sends a token with every scope and the role finance
    tokens: Tokens
    server: WebServer
    words: asyncio.Queue[str]  # what `speak` emits; an empty one ends it

    async def token(self, name: str, *scopes: str, roles: tuple[str, ...] = ()) -> dict[str, str]:
        return {"Authorization": f"Bearer {await self.tokens.create(name, scopes, roles)}"}

    async def get(self, path: str, **params: Any) -> Any:
        response = await self.http.get(path, params=params)
        assert response.status_code == 200, response.text
        return response.json()

    async def post(self, path: str, status: int = 204, as_: Any = None, /, **body: Any) -> Any:
        response = await self.http.post(path, json=body, headers=as_)
        assert response.status_code == status, response.text
        return response.json() if response.content else None

    async def settled(self, graph: str, id: str, **body: Any) -> Any:
        assert await self.post("/api/v1/runs", 200, graph=graph, id=id, **body) == {"id": id}
        return await self.get(at(id, "wait"))


@asynccontextmanager
async def serving(settings: dict[str, Any], rate: float = 10_000) -> AsyncIterator[Api]:
    words = asyncio.Queue[str]()
    async with (
        Runtime(refund, chat, parent, shaky, talk, deps=words, **settings),
        Client(**settings) as client,
    ):
        tokens = Tokens(session_of(client).store.database)
        admin = {"Authorization": f"Bearer {await tokens.create('ada', SCOPES, ['finance'])}"}
        server = WebServer(create_app(client, rate=rate))
        with listen("127.0.0.1", 0) as socket:
            url = f"http://127.0.0.1:{socket.getsockname()[1]}"
            task = asyncio.create_task(server.serve([socket]))
            try:
                async with httpx.AsyncClient(
                    base_url=url, headers=admin, timeout=60, trust_env=False
                ) as http:
                    yield Api(http, tokens, server, words)
            finally:
                server.should_exit = True
                words.put_nowait("")
                await task
