"""Showing a run's steps as they happen."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager
from typing import Any

from plait.audit.narrator import Narrator
from plait.audit.story.story import has_story
from plait.audit.wording import WIDTH
from plait.cli.stories import LiveStory
from plait.cli.terminal import say
from plait.cli.ticker import Ticker
from plait.cli.trace import say_line
from plait.client import Client, Run
from plait.client.session import session_of
from plait.dispatch.connection import Connection
from plait.graph.watch import watched
from plait.hooks import Changes
from plait.machine.decide import check_can_go_on
from plait.machine.rows import ENDS
from plait.machine.rules import Misfit
from plait.machine.snapshot import live_children
from plait.protocol.errors import Conflict
from plait.protocol.events import Event
from plait.protocol.names import root_of
from plait.store.follower import Chunk, Follower


class Stalled(Conflict):
    """This code does not fit the run. If it raised, `traceback` and `__cause__` say where."""

    def __init__(self, run: str, reason: str, traceback: str | None) -> None:
        super().__init__(
            f"This code does not fit run {run!r}: {reason}. The run is whole, and goes on with "
            "code that fits."
        )
        self.traceback = traceback


class _Catch:
    error: BaseException | None = None

    def entering(self, code: str) -> None: ...

    def raised(self, error: BaseException, traceback: str) -> None:
        self.error = error


async def show_live(
    client: Client,
    run: Run[Any],
    after: int,
    *,
    to_the_end: bool,
    width: int | None = WIDTH,
    err: bool = True,
) -> None:
    """Until the run settles, or ends. It stops with the reason if this code does not fit."""
    await _require_fit(client, run.id)
    store, shape = session_of(client).store, await session_of(client).shape(run.id)
    story = await LiveStory.after(store, run.id, after) if width and has_story(shape) else None
    narrator = Narrator(shape, width)
    with (
        closing(Ticker(run.id)) as ticker,
        _own_stall(session_of(client).connection, run.id) as stall,
    ):
        async for event in _events(client, run, after, to_the_end, ticker, stall):
            if story:
                for row in await story.rows(event):
                    ticker.close()
                    say(*row, err=err)
                continue
            if key := event.shape:
                narrator.use(await store.shapes.read(key))
            for line in narrator.tell(event):
                ticker.close()
                say_line(line, named=line.may_interleave, err=err)


@contextmanager
def _own_stall(connection: Connection, run: str) -> Iterator[asyncio.Future[Event]]:
    """The first that this process logs in the run's family. A child's is not in the run's log."""
    stall: asyncio.Future[Event] = asyncio.get_running_loop().create_future()

    def listen(changes: Changes) -> None:
        for event in changes.events:
            if event.type == "stall" and root_of(event.run) == root_of(run) and not stall.done():
                stall.set_result(event)

    connection.store.hooks.after_commit.append(listen)
    try:
        yield stall
    finally:
        connection.store.hooks.after_commit.remove(listen)


async def _events(
    client: Client,
    run: Run[Any],
    after: int,
    to_the_end: bool,
    ticker: Ticker,
    stall: asyncio.Future[Event],
) -> AsyncIterator[Event]:
    connection = session_of(client).connection
    follower = Follower(connection.store, connection.watcher, run.id, after)
    row = await session_of(client).row(run.id)
    while True:
        status = row.status if row.status == "running" else (await run.snapshot()).status
        stalled = stall.done()  # before reading, so that what led to it is shown
        async for item in follower.catch_up():
            if isinstance(item, Chunk):
                ticker.show(item)
            else:
                yield item
        if stalled:
            event = stall.result()
            reason, traceback = event.payload["reason"], event.payload.get("traceback")
            raise Stalled(event.run, reason, traceback) from connection.causes.of(run.id, traceback)
        if status in ENDS or (status != "running" and not to_the_end):
            return
        moved = asyncio.create_task(follower.wait(row))
        try:
            either: list[asyncio.Future[Any]] = [moved, stall]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            row = moved.result() if moved.done() else row
        finally:
            moved.cancel()


async def _require_fit(client: Client, run: str) -> None:
    fold = await session_of(client).connection.cache.fold(run)
    if (program := session_of(client).program(fold.run)) and not fold.run.end:
        catch = _Catch()
        try:
            watched(catch, lambda: check_can_go_on(fold, program))
        except Misfit as misfit:
            raise Stalled(run, str(misfit), misfit.traceback) from catch.error
        for child in list(live_children(fold)):
            await _require_fit(client, child)
