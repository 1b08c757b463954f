"""What new code means for the runs that are live."""

from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass

from plait.client.migrations import VersionChange, migrate
from plait.client.session import Session
from plait.client.unfinished import unfinished_runs
from plait.graph.program import Program
from plait.machine.decide import check_fit
from plait.machine.fold import Fold
from plait.machine.rows import ENDS, RunRow, Status
from plait.machine.rules import Misfit
from plait.protocol.errors import Conflict
from plait.protocol.patches import Patch


@dataclass(frozen=True)
class Stranded:
    id: str
    version: str
    status: Status
    reason: str


@dataclass(frozen=True)
class DeployCheck:
    checked: int
    stranded: list[Stranded]


async def check(
    session: Session, programs: Sequence[Program], keep: Collection[str]
) -> DeployCheck:
    code = {(each.name, each.version): each for each in programs}
    checked, stranded = 0, []
    for name in dict.fromkeys(each.name for each in programs):
        async for page in unfinished_runs(session.connection, name):
            runs = [run for run in page if run.version not in keep]
            checked += len(runs)
            served = {run.id: run.seq for run in runs if (name, run.version) in code}
            folds = await session.connection.cache.folds(served)
            for run in runs:
                try:
                    if not isinstance(fold := folds.get(run.id), Fold):
                        raise Misfit(fold or "this code does not have its version")
                    check_fit(fold, code[name, run.version])
                except Misfit as why:
                    reason = f"{why}{_aside(run)}"
                    stranded.append(Stranded(run.id, run.version, run.status, reason))
    return DeployCheck(checked, stranded)


def _aside(run: RunRow) -> str:
    if run.status not in ENDS:
        return ""
    then = "retried" if run.end == "failed" or run.undo_failed else "undone"
    return f" ({run.status}, but it can still be {then})"


async def migrate_many(
    session: Session, runs: Sequence[str], source: str | None, change: VersionChange, dry_run: bool
) -> AsyncIterator[tuple[str, Patch | Conflict]]:
    """These runs, or else those of version `source`: each with its patch, or why it stays."""
    for run in runs:  # so that a mistyped id moves nothing
        await session.row(run)
    pages = unfinished_runs(session.connection, change.program.name, source)
    for run in runs or [run.id async for page in pages for run in page]:
        try:
            request = await migrate(session, run, change, dry_run=dry_run)
        except Conflict as why:
            yield run, why
        else:
            yield run, (request.payload or {})["patch"]
