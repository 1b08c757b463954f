"""`show` and `graph`. They change nothing."""

from typing import Annotated

import typer

from plait.audit.diagrams.mermaid import mermaid
from plait.audit.narrator import Note
from plait.audit.story.story import Story, has_story
from plait.audit.wording import WIDTH, time_text
from plait.cli.apps import load_app
from plait.cli.live import show_live
from plait.cli.options import App, Json, RunId, Where, command
from plait.cli.stories import say_maps, say_story, say_time, without_crowds
from plait.cli.terminal import say, say_json
from plait.cli.trace import say_by_step, say_next, say_snapshot
from plait.cli.tracebacks import Tracebacks, say_tracebacks
from plait.client.session import session_of
from plait.graph.graph import programs_of
from plait.machine.snapshot import as_json

Full = Annotated[bool, typer.Option("--full", help="Show every event, with nothing shortened.")]
Follow = Annotated[
    bool,
    typer.Option(
        "--follow", help="Keep printing until the run ends, with streamed text as it arrives."
    ),
]


@command
async def show(
    where: Where, run: RunId, full: Full = False, follow: Follow = False, json: Json = False
) -> None:
    """Tell what a run did: an agent's messages and calls, or a graph's steps and edges."""
    width = None if full else WIDTH
    async with where.client(reading=True) as client:
        if follow:
            await show_live(client, client.run(run), 0, to_the_end=True, width=width, err=json)
        snapshot = await client.run(run).snapshot()
        if json:
            return say_json(as_json(snapshot))
        store, tracebacks = session_of(client).store, Tracebacks()
        is_told = not full and has_story(await session_of(client).shape(run))
        story, notes = Story(run, store.shapes.read, width), list[Note]()
        async for event in store.events(run):
            if event.seq > snapshot.seq:
                break
            tracebacks.note(event)
            await story.add(event)
            notes += [] if is_told or follow else story.notes
        day = time_text(story.run.created)[:10]
        if is_told and not follow:
            say((f"UTC, from {day}", "quiet"))
            await say_story(store, story)
        elif not follow:
            say((f" seq  UTC, from {day}", "quiet"))
            say_by_step(notes if full else without_crowds(story, notes))
        say()
        say_snapshot(snapshot, width, told=is_told)
        say_time(story, store.now())
        if follow or not is_told:
            say_maps(story)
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
