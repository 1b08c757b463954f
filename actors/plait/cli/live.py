"""Showing a run's steps as they happen."""

from collections.abc import AsyncIterator
from contextlib import closing
from typing import Any

from plait.audit.wording import WIDTH
from plait.cli.ticker import Ticker
from plait.cli.trace import narrate, say_line
from plait.client import Client, Run
from plait.core.decide import check_fit
from plait.core.errors import Conflict
from plait.core.events import Event
from plait.core.rows import ENDS
from plait.core.rules import Misfit
from plait.core.snapshot import live_children
from plait.graph.watch import watched
from plait.wire.follower import Chunk, Follower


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
    with closing(Ticker(run.id)) as ticker:
        events = _events(client, run, after, to_the_end, ticker)
        async for line in narrate(client, events, width, run=run.id):
            ticker.close()
            say_line(line, named="." in (line.step or ""), err=err)


async def _events(
    client: Client, run: Run[Any], after: int, to_the_end: bool, ticker: Ticker
) -> AsyncIterator[Event]:
    wire = client._session.wire
    follower = Follower(wire, run.id, after)
    row = await client._session.row(run.id)
    while True:
        status = row.status if row.status == "running" else (await run.snapshot()).status
        async for item in follower.catch_up():
            if isinstance(item, Chunk):
                ticker.show(item)
                continue
            yield item
            if item.type == "stall" and item.actor == wire.log.actor:
                traceback = item.payload.get("traceback")
                cause = wire.causes.of(run.id, traceback)
                raise Stalled(run.id, item.payload["reason"], traceback) from cause
        if status in ENDS or (status != "running" and not to_the_end):
            return
        row = await follower.wait(row)


async def _require_fit(client: Client, run: str) -> None:
    fold = await client._session.wire.history.fold(run)
    if (program := client._session.program(fold.run)) and not fold.run.end:
        catch = _Catch()
        try:
            watched(catch, lambda: check_fit(fold, program))
        except Misfit as misfit:
            raise Stalled(run, str(misfit), misfit.traceback) from catch.error
        for child in list(live_children(fold)):
            await _require_fit(client, child)
