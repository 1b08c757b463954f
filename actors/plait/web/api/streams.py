"""Responses that last. Each ends when its token is revoked or the server stops."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable
from dataclasses import asdict
from typing import Any, Final

from fastapi import HTTPException, Request

from plait.client import Run
from plait.client.session import session_of
from plait.protocol.errors import PlaitError, Unavailable
from plait.protocol.events import Event
from plait.protocol.names import short_digest
from plait.store.follower import Chunk
from plait.web.access import client_of, tokens_of
from plait.web.api.models import Logged
from plait.web.sse import Send, kept_alive

ID: Final = r"^[0-9]{1,9}(;[0-9a-f]{12}:[0-9]{1,18})*$"
_CHECK: Final = 0.5
_MARKS: Final = 50


class StreamCursor:
    """An event's id: the last event's number, then the last chunk of each attempt under way."""

    def __init__(self, id: str) -> None:
        seq, *marks = id.split(";")
        self.seq = int(seq)
        self._marks = {mark[:12]: int(mark[13:]) for mark in marks}
        self._had = dict(self._marks)

    def __str__(self) -> str:
        return ";".join([str(self.seq), *(f"{key}:{at}" for key, at in self._marks.items())])

    def advance(self, item: Event | Chunk) -> bool:
        """False for a chunk that the client had before it resumed."""
        key = short_digest(item.run, item.step or "", str(item.attempt))[:12]
        if isinstance(item, Chunk) and item.index <= self._had.get(key, -1):
            return False
        self.seq = item.seq
        if item.type in ("chunk", "outcome"):
            self._marks.pop(key, None)
            self._had.pop(key, None)
        if isinstance(item, Chunk):
            self._marks = dict([*self._marks.items(), (key, item.index)][-_MARKS:])
        return True


def lines(request: Request, run: Run[Any], place: StreamCursor) -> AsyncIterator[str]:
    async def follow(send: Send) -> None:
        async for item in run.follow(place.seq):
            if not place.advance(item):
                continue
            if isinstance(item, Chunk):
                kind, data = "chunk", json.dumps(asdict(item))
            else:
                kind, data = "event", json.dumps(Logged.of(item).model_dump(mode="json"))
            await send(f"id: {place}\nevent: {kind}\ndata: {data}\n\n")

    async def feed(send: Send) -> None:
        try:
            await attend(request, follow(send))
            await send("event: end\ndata: {}\n\n")
        except (PlaitError, HTTPException) as error:
            why = json.dumps({"message": getattr(error, "detail", str(error))})
            await send(f"event: stop\ndata: {why}\n\n")

    return kept_alive(feed)


async def attend(request: Request, work: Awaitable[None]) -> None:
    """Do the work for as long as the token holds and the server is not stopping."""
    tasks = asyncio.ensure_future(work), asyncio.create_task(_until_refused(request))
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not tasks[0].done():
            raise tasks[1].result()
        tasks[0].result()
    finally:
        for task in tasks:
            task.cancel()


async def _until_refused(request: Request) -> Exception:
    """One query checks the tokens of all the responses that are open."""
    reads = session_of(client_of(request)).connection.watcher.reads
    live_names = tokens_of(request).live_names
    while not request.app.state.stopping:
        try:
            live = await reads.read("tokens", live_names, _CHECK)
        except Exception as error:
            return error
        if request.state.token.name not in live:
            message = "The token has been revoked. Use another."
            return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    return Unavailable("The server is stopping. Ask again.")
