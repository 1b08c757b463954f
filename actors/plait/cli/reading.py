"""`show` and `graph`. They change nothing."""

from typing import Annotated

import typer

from plait.audit.diagrams.mermaid import mermaid
from plait.audit.wording import WIDTH, time_text
from plait.cli.apps import load_app
from plait.cli.live import show_live
from plait.cli.options import App, Json, RunId, Where, command
from plait.cli.terminal import say, say_json
from plait.cli.trace import narrate, say_by_step, say_next, say_snapshot
from plait.cli.tracebacks import Tracebacks, say_tracebacks
from plait.client.session import session_of
from plait.graph.graph import programs_of
from plait.machine.snapshot import as_json

Full = Annotated[bool, typer.Option("--full", help="Shorten and leave out nothing.")]
Follow = Annotated[bool, typer.Option("--follow", help="Stay to the end, and show tokens live.")]


@command
async def show(
    where: Where, run: RunId, full: Full = False, follow: Follow = False, json: Json = False
) -> None:
    """Print a run's trace: each step, its attempts, its changes and the edge taken."""
    width = None if full else WIDTH
    async with where.client(reading=True) as client:
        if follow:
            await show_live(client, client.run(run), 0, to_the_end=True, width=width, err=json)
        snapshot = await client.run(run).snapshot()
        if json:
            return say_json(as_json(snapshot))
        tracebacks, logged = Tracebacks(), session_of(client).store.events(run)
        events = tracebacks.among(event async for event in logged if event.seq <= snapshot.seq)
        if follow:
            async for _ in events:
                pass
        else:
            lines = [line async for line in narrate(client, events, width, run=run)]
            say((f" seq  UTC, from {time_text(lines[0].time)[:10]}", "quiet"))
            say_by_step(lines)
        say()
        say_snapshot(snapshot, width)
        tracebacks.add_children(snapshot)
        if full:
            say_tracebacks(tracebacks.found)
        elif tracebacks.found:
            say(("  traceback: ", "quiet"), "add --full to see it")
        await say_next(client, where, snapshot)


def graph(app: App, json: Json = False) -> None:
    """Check a graph, and print it as a Mermaid flowchart."""
    shape = programs_of([load_app(app).main])[0].shape
    if json:
        return say_json(shape)
    for line in mermaid(shape).split("\n"):
        say(line)
