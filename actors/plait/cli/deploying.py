"""`check` and `migrate`: what new code means for the runs that are live."""

import sys
from contextlib import redirect_stdout
from typing import Any

from plait.admin import Admin
from plait.admin.deploys import migrate_many
from plait.audit.wording import patch_lines
from plait.cli.apps import load_app
from plait.cli.options import (
    App,
    By,
    Json,
    Reason,
    Where,
    argument,
    command,
    option,
    pairs,
    switch,
    who,
)
from plait.cli.terminal import Part, say, say_either, say_json, say_table
from plait.client.migrations import VersionChange
from plait.graph.graph import programs_of
from plait.machine.rows import ENDS
from plait.protocol.errors import Conflict, InvalidValue


@command
async def check(
    where: Where,
    app: App,
    keep: list[str] | None = option(
        "Skip the runs of this version, because its workers will keep running.", metavar="VERSION"
    ),
    json: Json = False,
) -> int:
    """List the unfinished runs that could not go on with this code. Exit with 1 if any."""
    loaded = load_app(app)
    programs_of(loaded.graphs)  # a flaw in the code comes before any word about the log
    async with where.client(reading=True) as client:
        with redirect_stdout(sys.stderr):  # a flow may print
            found = await Admin(client).check(*loaded.graphs, keep=keep or (), deps=loaded.deps)
    rows = [{"id": run.id, "version": run.version, "reason": run.reason} for run in found.stranded]
    if json:
        say_json({"checked": found.checked, "stranded": rows})
    elif rows:
        say_table(["RUN", "VERSION", "WHY"], [list(each.values()) for each in rows])
        say()
        say((f"{len(rows)} of {found.checked} live runs would be stranded.", "bad"))
        say("Keep their version's workers running (--keep), or move them with `plait migrate`.")
        if any(run.status in ENDS for run in found.stranded):
            say("A run that has ended no longer counts once it is erased (`plait erase`).")
    else:
        say((f"The graphs are sound, and fit all {found.checked} live runs.", "good"))
    return int(bool(rows))


@command
async def migrate(
    where: Where,
    app: App,
    runs: list[str] | None = argument(
        "The ids of the runs to move. Or give --from.", None, metavar="[RUN]…"
    ),
    source: str | None = option(
        "Move all unfinished runs of this version.", "--from", metavar="VERSION"
    ),
    rename: list[str] | None = option(
        "The old and the new name of a node that you have renamed.", metavar="OLD=NEW"
    ),
    state: str | None = option(
        "A function in APP that takes the old state as a dict, and returns the new one.",
        metavar="FUNC",
    ),
    dry_run: bool = switch("--dry-run", "Say what would happen, and change nothing."),
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> int:
    """Move parked runs to the version in APP. Exit with 1 if any could not be moved."""
    if bool(runs) == (source is not None):
        raise InvalidValue("Name the runs to move, or their version with --from.")
    loaded, results = load_app(app), list[dict[str, Any]]()
    convert = None if state is None else loaded.function(state, "--state")
    moved = "would move" if dry_run else "moved"
    async with where.session(reading=dry_run) as session:
        program = await session.learn(loaded.main, save=not dry_run)
        change = VersionChange(program, pairs(rename, "--rename"), convert, who(by), reason)
        moves = migrate_many(session, runs or (), source, change, dry_run, loaded.deps)
        with redirect_stdout(sys.stderr if json else sys.stdout):
            async for run, result in moves:
                if isinstance(result, Conflict):
                    results.append({"id": run, "moved": False, "reason": str(result)})
                    lines: list[Part] = [(str(result), "bad")]
                else:
                    results.append({"id": run, "moved": not dry_run, "patch": result})
                    lines = [f"Run {run} {moved}.", *("  " + line for line in patch_lines(result))]
                for line in () if json else lines:
                    say(line)
    stayed, total = sum("reason" in result for result in results), len(results)
    summary = f"{total - stayed} of {total} runs {moved} to version {program.version}."
    say_either(json, results, summary)
    return int(bool(stayed))
