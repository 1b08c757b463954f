"""The commands that take runs out of a log, and bring them in."""

from dataclasses import asdict
from pathlib import Path

from plait.admin import Admin, retention
from plait.admin.importing import read_export, take_in
from plait.cli.options import (
    By,
    Json,
    Labels,
    Reason,
    RunId,
    Where,
    Yes,
    argument,
    command,
    option,
    pairs,
    switch,
    who,
)
from plait.cli.terminal import confirm, say, say_either
from plait.client import Client, erasing
from plait.client.session import attributed, session_of
from plait.protocol.durations import seconds
from plait.protocol.errors import InvalidValue
from plait.store.families import ended_before

_SHOWN = 20


@command
async def erase(
    where: Where,
    run: str | None = argument("The run's id.", None, metavar="[RUN]"),
    label: Labels = None,
    yes: Yes = False,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> int:
    """Permanently remove the values in the logs of ended runs, their children and their forks."""
    labels = pairs(label)
    if (run is None) != bool(labels):
        raise InvalidValue("Say what to erase: either a RUN or --label NAME=VALUE.")
    async with where.session(reading=True) as session:  # no broker, since asking blocks the loop
        roots = await erasing.select(session, [] if run is None else [run], labels)
        if not yes and (ended := (await erasing.survey(session, roots)).ended):
            for id in ended[:_SHOWN]:
                say(f"  {id}", err=True)
            confirm(f"Erase the payloads of {_runs(len(ended))}? This cannot be undone.")
    async with where.client() as client:
        done = await Admin(client).erase(*roots, by=who(by), reason=reason)
    say_either(json, asdict(done), f"Erased {_runs(len(done.erased))}.")
    for id in () if json else done.live:
        say((f"{id} is live", "warn"), ", and keeps its data. Erase it once it has ended.")
    return 1 if done.live else 0


@command
async def prune(
    where: Where,
    older_than: str = option(
        "The least time since a run's last event, such as 90d.", default=..., metavar="DURATION"
    ),
    archive: Path | None = option(
        "Export each run to this folder before it is deleted.", metavar="DIR"
    ),
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Delete runs that ended long ago, with their children."""
    age = seconds(older_than, "--older-than")
    async with where.session(reading=True) as session:
        before = await session.store.read_time() - age  # once, so that no more go than were counted
        if not yes and (count := sum([1 async for _ in ended_before(session.store, before)])):
            kept = "after archiving" if archive else "with no archive"
            confirm(f"Delete {_runs(count)} and any children, {kept}?")
        count = await retention.prune(session.store, session.connection.files, before, archive)
    say_either(json, {"pruned": count}, f"Pruned {_runs(count)}.")


@command
async def handover(
    where: Where,
    run: RunId,
    to: str | None = option("The URL of the log to move the run to.", metavar="LOG_URL"),
    to_namespace: str | None = option("The namespace in that log. Default: the same as here."),
    output: Path | None = option(
        "The file to write, which you then import into the other log.",
        "--output",
        "-o",
        metavar="FILE",
    ),
    take_back: bool = switch("--take-back", "Undo a handover whose file was never imported."),
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Freeze a run and its children here, and export them for one other log."""
    if (bool(to), bool(output)) != (not take_back, not take_back):
        raise InvalidValue("Give either --to LOG_URL and -o FILE, or --take-back.")
    async with where.client() as client:
        admin, by = Admin(client), who(by)
        if to and output:
            await admin.hand_over(
                run, to=to, file=output, namespace=to_namespace, by=by, reason=reason
            )
            done = f"Run {run} is frozen here. At the other log: plait import {output}"
        else:
            await admin.take_back(run, by=by, reason=reason)
            done = f"Run {run} is live here again. Delete the handover's file: never import it."
    say_either(json, {"run": run, "handed_over": not take_back}, done)


@command
async def import_(
    where: Where,
    file: Path = argument("An export, with its payloads.", metavar="FILE"),
    force: bool = switch(
        "--force",
        "Accept an unfinished run that was not handed over. Use it only if its log is lost.",
    ),
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Add an exported run and its children to this log, all or nothing."""
    export = await read_export(file)  # first, so that a bad file makes no empty log
    async with Client(**where.arguments) as client:
        done = await take_in(session_of(client), export, attributed(who(by), reason), force=force)
    what = "Imported" if done.imported else "The log has all this already"
    say_either(json, asdict(done), f"{what}. Run {done.run} is {done.status}.")


def _runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count} runs"
