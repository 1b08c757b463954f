"""Showing a run's steps as they happen."""

from collections.abc import AsyncIterator
from typing import Any

from plait.cli.trace import narrate, say_line
from plait.client import Client, Run
from plait.core.decide import check_fit
from plait.core.errors import Conflict
from plait.core.events import Event
from plait.core.rows import ENDS, RunRow
from plait.core.rules import Misfit
from plait.core.snapshot import live_children


async def show_live(client: Client, run: Run[Any], after: int, *, to_the_end: bool) -> None:
    """Until the run settles, or ends. It stops with the reason if this code does not fit."""
    await _require_fit(client, run.id)
    async for line in narrate(client, _events(client, run, after, to_the_end), run=run.id):
        say_line(line, named="." in (line.step or ""), err=True)


async def _events(
    client: Client, run: Run[Any], after: int, to_the_end: bool
) -> AsyncIterator[Event]:
    wire = client._session.wire
    row = await client._session.row(run.id)

    def has_news(row: RunRow) -> bool:
        return row.seq > after

    while True:
        status = row.status if row.status == "running" else (await run.snapshot()).status
        async for event in wire.log.events(run.id, after):
            after = event.seq
            yield event
            if event.type == "stall" and event.actor == wire.log.actor:
                raise _misfit(run.id, event.payload["reason"])
        if status in ENDS or (status != "running" and not to_the_end):
            return
        row = await (
            client._session.row(run.id) if after > row.seq else wire.watcher.until(run.id, has_news)
        )


async def _require_fit(client: Client, run: str) -> None:
    fold = await client._session.wire.history.fold(run)
    if (program := client._session.program(fold.run)) and not fold.run.end:
        try:
            check_fit(fold, program)
        except Misfit as misfit:
            raise _misfit(run, str(misfit)) from None
        for child in list(live_children(fold)):
            await _require_fit(client, child)


def _misfit(run: str, reason: str) -> Conflict:
    return Conflict(
        f"This code does not fit run {run!r}: {reason}. The run is whole, and goes on with code "
        "that fits."
    )
