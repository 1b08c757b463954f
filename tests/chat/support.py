"""An application with a chat in it, and browser tabs that run AG-UI's own client."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count
from typing import Annotated, Any

from fastapi import FastAPI, Header

from plait import Client, Runtime
from plait.web.chat import User, chat_router
from plait.web.server import WebServer, listen

_IDS = count()


class Node:
    def __init__(self, script):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(["node", script], text=True, encoding="utf-8", **pipes)
        self.busy = False

    async def do(self, command, tab=None, /, **given):
        self.busy = True
        print(json.dumps([command, tab, given]), file=self._process.stdin, flush=True)
        try:
            async with asyncio.timeout(60):
                answer = json.loads(await asyncio.to_thread(self._process.stdout.readline))
        except BaseException:
            self._process.kill()
            raise
        self.busy = False
        return answer

    async def tab(self, url, headers, thread="t", messages=(), **config):
        config |= {"url": url, "headers": headers, "threadId": thread}
        return Tab(self, await self.do("open", initialMessages=messages, **config))

    def stop(self):
        self._process.kill()
        self._process.communicate()


@dataclass
class Seen:
    """What a tab holds after a request."""

    messages: list[dict[str, Any]]
    interrupts: list[dict[str, Any]]
    events: list[dict[str, Any]]
    failure: dict[str, Any] | None  # what the client has thrown
    warnings: list[str]
    texts: list[str | None]  # that an assistant's message has had at any moment

    @property
    def lines(self):
        found = []
        for each in self.messages:
            found += [f"{each['role']}: {each['content']}"] if "content" in each else []
            calls = (call["function"] for call in each.get("toolCalls", ()))
            found += [f"call: {call['name']} {call['arguments']}" for call in calls]
        return found

    @property
    def ending(self):
        assert not self.failure, self.failure
        last = self.events[-1]
        return last["code"] if last["type"] == "RUN_ERROR" else last["outcome"]["type"]

    def all(self, kind):
        return [event for event in self.events if event["type"] == kind]


@dataclass
class Tab:
    node: Node
    number: int

    async def begin(self, content=None, id=None, **parameters):
        message = None if content is None else {"id": id or f"m{next(_IDS)}", "content": content}
        await self.node.do("begin", self.number, message=message, **parameters)

    async def shows(self, text):
        assert await self.node.do("shows", self.number, text=text), await self.end()

    async def end(self) -> Seen:
        seen = Seen(**await self.node.do("end", self.number))
        assert not seen.warnings
        return seen

    async def hang_up(self) -> Seen:
        await self.node.do("abort", self.number)
        return await self.end()

    async def send(self, content=None, id=None, **parameters) -> Seen:
        await self.begin(content, id, **parameters)
        return await self.end()

    async def answer(self, interrupt, payload=None, **parameters) -> Seen:
        entry = {"interruptId": interrupt["id"], "status": "cancelled"}
        if payload is not None:
            entry |= {"status": "resolved", "payload": payload}
        return await self.send(resume=[entry], **parameters)


@asynccontextmanager
async def listening(app):
    server = WebServer(app)
    with listen("127.0.0.1", 0) as socket:
        task = asyncio.create_task(server.serve([socket]))
        try:
            yield f"http://127.0.0.1:{socket.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


def fake_sign_in(x_user: Annotated[str | None, Header()] = None):
    return x_user and User(**json.loads(x_user))


@dataclass
class Site:
    node: Node
    url: str
    client: Client

    async def tab(self, user="ann", thread="t", messages=(), **about) -> Tab:
        headers = {"X-User": json.dumps({"id": user, **about})}
        return await self.node.tab(self.url, headers, thread, messages)

    async def run(self):
        """The only one."""
        [found] = [each for each in await self.client.runs() if "::" not in each.id]
        return self.client.run(found.id)


@asynccontextmanager
async def site(node, graph, settings):
    """The application has the agent's name, and none of its code."""
    async with Runtime(graph, **settings), Client(**settings) as client:
        app = FastAPI()
        app.include_router(chat_router(client, graph.name, user=fake_sign_in), prefix="/help")
        async with listening(app) as url:
            yield Site(node, f"{url}/help/chat", client)
