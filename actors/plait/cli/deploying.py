"""`check` and `migrate`: what new code means for the runs that are live."""

from typing import Annotated, Any

import typer

from plait.audit.wording import patch_lines
from plait.cli.apps import load_app
from plait.cli.options import App, By, Json, Reason, Where, command, pairs, who
from plait.cli.terminal import say, say_json, say_table
from plait.client import Client, migrations
from plait.client.unfinished import unfinished_runs
from plait.graph.graph import programs_of
from plait.graph.program import Program
from plait.machine.decide import check_fit
from plait.machine.fold import Fold
from plait.machine.rows import ENDS, RunRow
from plait.machine.rules import Misfit
from plait.protocol.errors import Conflict, InvalidValue


@command
async def check(
    where: Where,
    app: App,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="VERSION", help="Its workers stay, so pass it over.")
    ] = None,
    json: Json = False,
) -> int:
    """Before a deploy: which live runs would this code strand? Exits 1 if any."""
    programs = {(each.name, each.version): each for each in programs_of(load_app(app).graphs)}
    stranded: list[dict[str, str]] = []
    checked, ended = 0, set[str]()
    async with where.client(reading=True) as client:
        for name in dict.fromkeys(name for name, _ in programs):
            async for page in unfinished_runs(client._session.connection, name):
                runs = [run for run in page if run.version not in (keep or ())]
                checked += len(runs)
                ended |= {run.id for run in runs if run.status in ENDS}
                stranded += await _stranded(client, runs, programs)
    if json:
        say_json({"checked": checked, "stranded": stranded})
    elif stranded:
        say_table(["RUN", "VERSION", "WHY"], [list(each.values()) for each in stranded])
        say()
        say((f"{len(stranded)} of {checked} live runs would be stranded.", "bad"))
        say("Keep their version's workers running (--keep), or move them with `plait migrate`.")
        if ended & {each["id"] for each in stranded}:
            say("A run that has ended no longer counts once it is erased (`plait erase`).")
    else:
        say((f"The graphs are sound, and fit all {checked} live runs.", "good"))
    return int(bool(stranded))


async def _stranded(
    client: Client, runs: list[RunRow], programs: dict[tuple[str, str], Program]
) -> list[dict[str, str]]:
    served = {run.id: run.seq for run in runs if (run.graph, run.version) in programs}
    folds, found = await client._session.connection.cache.folds(served), []
    for run in runs:
        try:
            if not isinstance(fold := folds.get(run.id), Fold):
                raise Misfit(fold or "this code does not have its version")
            check_fit(fold, programs[run.graph, run.version])
        except Misfit as why:
            found.append({"id": run.id, "version": run.version, "reason": f"{why}{_aside(run)}"})
    return found


def _aside(run: RunRow) -> str:
    if run.status not in ENDS:
        return ""
    then = "retried" if run.end == "failed" or run.undo_failed else "undone"
    return f" ({run.status}, but it can still be {then})"


@command
async def migrate(
    where: Where,
    app: App,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]…", help="Or all live runs, with --from.")
    ] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="VERSION", help="Move this version's runs.")
    ] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="A node's new name.")
    ] = None,
    state: Annotated[
        str | None, typer.Option(metavar="FUNC", help="In APP: old state in, new out, as dicts.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Change nothing.")] = False,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> int:
    """Move parked runs to the version that APP has. Exits 1 if any had to stay."""
    if bool(runs) == (source is not None):
        raise InvalidValue("Name the runs to move, or their version with --from.")
    loaded, results = load_app(app), list[dict[str, Any]]()
    convert = None if state is None else loaded.function(state, "--state")
    async with where.client(reading=dry_run) as client:
        program = await client._session.learn(loaded.main, save=not dry_run)
        move = migrations.Migration(program, pairs(rename, "--rename"), convert, who(by), reason)
        for run in runs or ():
            await client._session.row(run)
        pages = unfinished_runs(client._session.connection, program.name, source)
        for run in runs or [run.id async for page in pages for run in page]:
            results.append(await _move(client, run, move, dry_run))
            if not json:
                _say_result(results[-1], dry_run)
    stayed = sum("reason" in result for result in results)
    if json:
        say_json(results)
    else:
        moved = (
            f"{len(results) - stayed} of {len(results)} runs {'would move' if dry_run else 'moved'}"
        )
        say(f"{moved} to version {program.version}.")
    return int(bool(stayed))


async def _move(
    client: Client, run: str, move: migrations.Migration, dry_run: bool
) -> dict[str, Any]:
    try:
        request = await migrations.migrate(client._session, run, move, dry_run=dry_run)
    except Conflict as why:
        return {"id": run, "moved": False, "reason": str(why)}
    return {"id": run, "moved": not dry_run, "patch": (request.payload or {})["patch"]}


def _say_result(result: dict[str, Any], dry_run: bool) -> None:
    if "reason" in result:
        return say((result["reason"], "bad"))
    say(f"Run {result['id']} {'would move' if dry_run else 'moved'}.")
    for line in patch_lines(result["patch"]):
        say("  " + line)
