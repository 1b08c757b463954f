"""The commands by which people answer, mend and fork a run."""

import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from plait.cli.json_input import read_json
from plait.cli.options import (
    By,
    Files,
    Json,
    Reason,
    RunId,
    Where,
    Yes,
    argument,
    command,
    option,
    switch,
    who,
)
from plait.cli.terminal import confirm, say, say_json
from plait.client import Client, Run, forks
from plait.client.files import check_paths, with_files
from plait.client.session import check_ref, session_of
from plait.client.unserved import why_unserved
from plait.machine.snapshot import as_json
from plait.protocol.errors import InvalidValue
from plait.protocol.names import root_of
from plait.store.shapes import live_workers


@command
async def signal(
    where: Where,
    run: RunId,
    name: str = argument("The wait's name.", metavar="NAME"),
    value: str = argument("The answer.", metavar="JSON|@FILE"),
    file: Files = None,
    key: str | None = option(
        "The key of the wait to answer. If it has not opened yet, the signal is kept."
    ),
    step: str | None = option(
        "The step of the question to answer, if it has been asked more than once."
    ),
    id: str | None = option("An id for the signal. A repeat with the same id is ignored.", "--id"),
    role: list[str] | None = option(
        "A role that you have, for a wait that only some roles may answer."
    ),
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Answer a wait, or add to a mailbox."""
    answer = await _attached(where, read_json(value, "The answer", where.settings.max_value), file)
    async with acting(where, run, "Recorded", json) as handle:
        await handle.signal(
            name, answer, key=key, step=step, id=id, by=who(by), reason=reason, roles=role or ()
        )


@command
async def resolve(
    where: Where,
    run: RunId,
    doubt: str | None = argument("The doubt's id. It is needed only if the run has several.", None),
    happened: bool = switch("--happened", "The call had its effect."),
    not_done: bool = switch("--not-done", "The call had no effect, so run it again."),
    patch: str | None = option(
        "With --happened: the fields that the node would have set.", metavar="JSON|@FILE"
    ),
    result: str | None = option(
        "With --happened: what the agent's tool or the flow's call would have returned.",
        metavar="JSON|@FILE",
    ),
    file: Files = None,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Say whether a tool that is in doubt had its effect, so that its run can go on."""
    if happened == not_done:
        raise InvalidValue("Say what you found: either --happened or --not-done.")
    if file and not_done:
        raise InvalidValue("--file gives a result, so it goes only with --happened. Leave it out.")
    update = None if patch is None else read_json(patch, "--patch", where.settings.max_value)
    value = None if result is None else read_json(result, "--result", where.settings.max_value)
    update, value = await _attached(where, [update, value], file)
    async with acting(where, run, "Resolved", json) as handle:
        await handle.resolve(
            doubt, happened=happened, patch=update, result=value, by=who(by), reason=reason
        )


@command
async def edit(
    where: Where,
    run: RunId,
    patch: str = option("The fields to set.", default=..., metavar="JSON|@FILE"),
    file: Files = None,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Set fields of a paused or failed run's state."""
    update = await _attached(where, read_json(patch, "--patch", where.settings.max_value), file)
    async with acting(where, run, "Edited", json) as handle:
        await handle.edit(update, by=who(by), reason=reason)


@command
async def fork(
    where: Where,
    run: RunId,
    at: int = option("The number of the last event to keep.", default=..., metavar="SEQ"),
    patch: str | None = option("Fields of the state to set in the new run.", metavar="JSON|@FILE"),
    file: Files = None,
    id: str | None = option("The new run's id.", "--id"),
    yes: Yes = False,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Start a new run from a point of an old one, which stays as it is."""
    update = None if patch is None else read_json(patch, "--patch", where.settings.max_value)
    update = await _attached(where, update, file)
    async with where.session(reading=True) as session:  # no broker, since asking blocks the loop
        plan = await forks.plan(session, check_ref(run), at, update, id, who(by), reason)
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
        await _report(
            client, where, await forks.carry_out(session_of(client), plan), "Forked", json
        )


async def _attached(where: Where, value: Any, paths: Files) -> Any:
    if not paths:
        return value
    check_paths(value, paths)
    async with where.client() as client:
        return await with_files(client, value, paths)


@asynccontextmanager
async def acting(where: Where, run: str, done: str, json: bool) -> AsyncIterator[Run[Any]]:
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
    connection = session_of(client).connection
    workers = await live_workers(connection.store.database)
    if snapshot.stalled:
        say(("It is stalled: ", "bad"), snapshot.stalled, err=True)
    elif workers and (reason := await why_unserved(connection, run)):
        say(("It waits: ", "warn"), reason, err=True)
    if not workers:
        line = shlex.join(["plait", "run", "APP", "--id", root_of(run), *where.flags])
        say("No worker is running. To carry on, with your file as APP: ", line, err=True)
