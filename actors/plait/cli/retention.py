"""The commands that take runs out of a log, and bring them in."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from plait.admin import retention
from plait.audit.records.files import replacing
from plait.cli.options import By, Json, Labels, Reason, RunId, Where, Yes, command, pairs, who
from plait.cli.sources import check_replaceable
from plait.cli.terminal import confirm, say, say_json
from plait.client import Client, erasing
from plait.client.session import attributed
from plait.protocol.durations import seconds
from plait.protocol.errors import InvalidValue
from plait.store import transfer

_SHOWN = 20


@command
async def erase(
    where: Where,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="The run's id.")] = None,
    label: Labels = None,
    yes: Yes = False,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> int:
    """Remove for good the payloads of ended runs, their children and their forks."""
    labels = pairs(label)
    if (run is None) != bool(labels):
        raise InvalidValue("Say what to erase: either a RUN or --label NAME=VALUE.")
    async with where.client(reading=True) as client:  # with no broker, since asking blocks the loop
        session = client._session
        if run is None:
            roots = await erasing.labelled(session, labels)
        else:
            roots = [await erasing.top(session, client.run(run).id)]
        if not yes and (ended := (await erasing.survey(session, roots)).ended):
            for id in ended[:_SHOWN]:
                say(f"  {id}", err=True)
            confirm(f"Erase the payloads of {_runs(len(ended))}? This cannot be undone.")
    async with where.client() as client:
        reach = await erasing.erase(client._session, roots, who(by), reason, partly=True)
    if json:
        say_json({"erased": reach.ended, "live": reach.live})
    else:
        say(f"Erased {_runs(len(reach.ended))}.")
        for id in reach.live:
            say((f"{id} is live", "warn"), ", and keeps its data. Erase it once it has ended.")
    return 1 if reach.live else 0


@command
async def prune(
    where: Where,
    older_than: Annotated[
        str, typer.Option(metavar="DURATION", help="The time since a run's last event: 90d.")
    ],
    archive: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Export each run here first.")
    ] = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Delete runs that ended long ago, with their children."""
    age = seconds(older_than, "--older-than")
    async with where.client(reading=True) as client:
        log = client._session.connection.store
        before = await log.read_time() - age
        if not yes and (count := sum([1 async for _ in retention.ended_before(log, before)])):
            kept = "after archiving" if archive else "with no archive"
            confirm(f"Delete {_runs(count)} and any children, {kept}?")
        if archive:
            retention.make_archive(archive)
        count = await retention.prune(log, before, archive)
    if json:
        say_json({"pruned": count})
    else:
        say(f"Pruned {_runs(count)}.")


@command
async def handover(
    where: Where,
    run: RunId,
    to: Annotated[str | None, typer.Option(metavar="LOG_URL", help="The log to move to.")] = None,
    to_namespace: Annotated[str | None, typer.Option(help="Default: the same as here.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The export to import.")
    ] = None,
    take_back: Annotated[
        bool, typer.Option("--take-back", help="Undo a handover whose file was never imported.")
    ] = False,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Freeze a run and its children here, and export them for one other log."""
    if (bool(to), bool(output)) != (not take_back, not take_back):
        raise InvalidValue("Give either --to LOG_URL and -o FILE, or --take-back.")
    if output:
        check_replaceable(str(output), run)
    payload = attributed(who(by), reason)
    async with where.client() as client:
        log, root = (
            client._session.connection.store,
            await erasing.top(client._session, client.run(run).id),
        )
        if output is None:
            await transfer.take_back(log, root, payload)
            done = f"Run {root} is live here again. Delete the handover's file: never import it."
        else:
            there = replace(where, log=to, broker="memory://")
            there = replace(there, namespace=to_namespace or where.namespace)
            with replacing(output) as file:  # first, so that a bad path freezes nothing
                async with Client(**there.arguments) as other:
                    id = await transfer.log_id(other._session.connection.store)
                await transfer.hand_over(log, root, id, payload)
                await retention.write_export(log, root, file)
            done = f"Run {root} is frozen here. At the other log: plait import {output}"
    if json:
        say_json({"run": root, "handed_over": not take_back})
    else:
        say(done)


@command
async def import_(
    where: Where,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An export, with its payloads.")],
    force: Annotated[
        bool, typer.Option("--force", help="Take a live run from a log that is lost for good.")
    ] = False,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Add an exported run and its children to this log, all or nothing."""
    from plait.admin.importing import read_bundle
    from plait.audit.records.file_source import FileSource

    bundle = await read_bundle(FileSource(file))
    run = bundle.folds[0].run.id
    async with Client(**where.arguments) as client:
        log = client._session.connection.store
        new = await transfer.take_in(log, bundle, attributed(who(by), reason), force=force)
        status = (await client._session.row(run)).status
    if json:
        say_json({"run": run, "imported": new, "status": status})
    else:
        say(f"{'Imported' if new else 'The log has all this already'}. Run {run} is {status}.")


def _runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count} runs"
