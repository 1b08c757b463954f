"""The commands by which people answer and steer a run."""

import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import typer

from plait.cli.json_input import read_json
from plait.cli.options import By, Json, Reason, RunId, Where, Yes, command, who
from plait.cli.terminal import confirm, say, say_json
from plait.client import Client, Run, forks
from plait.client.unserved import why_unserved
from plait.machine.snapshot import as_json
from plait.protocol.errors import InvalidValue
from plait.protocol.names import root_of


@command
async def signal(
    where: Where,
    run: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The wait's name.")],
    value: Annotated[str, typer.Argument(metavar="JSON|@FILE", help="The answer.")],
    step: Annotated[
        str | None, typer.Option(help="Which question, if asked more than once.")
    ] = None,
    id: Annotated[
        str | None, typer.Option("--id", help="With the same id, it counts once.")
    ] = None,
    role: Annotated[list[str] | None, typer.Option(help="A role in which you answer.")] = None,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Answer a wait, or add to a mailbox."""
    answer = read_json(value, "The answer", where.settings.max_value)
    async with _acting(where, run, "Recorded", json) as handle:
        await handle.signal(
            name, answer, step=step, id=id, by=who(by), reason=reason, roles=role or ()
        )


@command
async def resolve(
    where: Where,
    run: RunId,
    doubt: Annotated[str | None, typer.Argument(help="Its id, if the run has several.")] = None,
    happened: Annotated[bool, typer.Option("--happened", help="The call had its effect.")] = False,
    not_done: Annotated[bool, typer.Option("--not-done", help="It did not: run it again.")] = False,
    patch: Annotated[
        str | None, typer.Option(metavar="JSON|@FILE", help="What the call would have returned.")
    ] = None,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Settle a step that is in doubt."""
    if happened == not_done:
        raise InvalidValue("Say what you found: either --happened or --not-done.")
    update = None if patch is None else read_json(patch, "--patch", where.settings.max_value)
    async with _acting(where, run, "Resolved", json) as handle:
        await handle.resolve(doubt, happened=happened, patch=update, by=who(by), reason=reason)


@command
async def cancel(
    where: Where,
    run: RunId,
    undo: Annotated[bool, typer.Option("--undo", help="Also undo the finished tools.")] = False,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Start no further step of a run or of its children."""
    async with _acting(where, run, "Cancelled", json) as handle:
        await handle.cancel(undo=undo, by=who(by), reason=reason)


@command
async def retry(
    where: Where, run: RunId, by: By = None, reason: Reason = None, json: Json = False
) -> None:
    """Take up what failed. A logged success never runs again."""
    async with _acting(where, run, "Taken up again", json) as handle:
        await handle.retry(by=who(by), reason=reason)


@command
async def pause(
    where: Where, run: RunId, by: By = None, reason: Reason = None, json: Json = False
) -> None:
    """Hold a run and its children. Steps under way finish."""
    async with _acting(where, run, "Paused", json) as handle:
        await handle.pause(by=who(by), reason=reason)


@command
async def resume(
    where: Where, run: RunId, by: By = None, reason: Reason = None, json: Json = False
) -> None:
    """Let a paused run go on."""
    async with _acting(where, run, "Resumed", json) as handle:
        await handle.resume(by=who(by), reason=reason)


@command
async def edit(
    where: Where,
    run: RunId,
    patch: Annotated[str, typer.Option(metavar="JSON|@FILE", help="The fields to set.")],
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Set fields of a paused or failed run's state."""
    update = read_json(patch, "--patch", where.settings.max_value)
    async with _acting(where, run, "Edited", json) as handle:
        await handle.edit(update, by=who(by), reason=reason)


@command
async def fork(
    where: Where,
    run: RunId,
    at: Annotated[int, typer.Option(metavar="SEQ", help="The last event to keep.")],
    patch: Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="Fields to set.")] = None,
    id: Annotated[str | None, typer.Option("--id", help="The new run's id.")] = None,
    yes: Yes = False,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Start a new run from a point of an old one, which stays as it is."""
    update = None if patch is None else read_json(patch, "--patch", where.settings.max_value)
    async with where.client(reading=True) as client:  # with no broker, since asking blocks the loop
        plan = await forks.plan(
            client._session, client.run(run).id, at, update, id, who(by), reason
        )
        for node, count in plan.acted.items():
            times = "once" if count == 1 else f"{count} times"
            say((f"{node} would act again", "warn"), f": it ran {times} from there on.", err=True)
        for node in plan.ahead:
            say(f"{node} may act too.", err=True)
        if not plan.acted and not plan.ahead:
            say("No tool with an effect lies ahead.", err=True)
        elif not yes:
            confirm("Start the fork?")
    async with where.client() as client:
        await _report(client, where, await forks.carry_out(client._session, plan), "Forked", json)


@asynccontextmanager
async def _acting(where: Where, run: str, done: str, json: bool) -> AsyncIterator[Run[Any]]:
    async with where.client() as client:
        yield client.run(run)
        await _report(client, where, run, done, json)


async def _report(client: Client, where: Where, run: str, done: str, json: bool) -> None:
    snapshot = await client.run(run).snapshot()
    if json:
        say_json(as_json(snapshot))
    else:
        say(f"{done}. Run {run} is {snapshot.status}.")
    if snapshot.status != "running":
        return
    connection = client._session.connection
    workers = await connection.store.database.fetch("live_workers")
    if snapshot.stalled:
        say(("It is stalled: ", "bad"), snapshot.stalled, err=True)
    elif workers and (reason := await why_unserved(connection, run)):
        say(("It waits: ", "warn"), reason, err=True)
    if not workers:
        line = shlex.join(["plait", "run", "APP", "--id", root_of(run), *where.flags])
        say("No worker is running. To carry on, with your file as APP: ", line, err=True)
