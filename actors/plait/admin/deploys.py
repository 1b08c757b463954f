"""What new code means for the runs that are live."""

from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from plait.audit.rehearsal import check_flows
from plait.client.migrations import VersionChange, migrate
from plait.client.session import Session
from plait.client.unfinished import unfinished_runs
from plait.graph.program import Program
from plait.machine.decide import check_can_go_on
from plait.machine.fold import Fold
from plait.machine.rows import ENDS, RunRow, Status
from plait.machine.rules import Misfit
from plait.protocol.errors import Conflict
from plait.protocol.events import chain_event, pack_payload
from plait.protocol.names import root_of
from plait.protocol.patches import Patch
from plait.protocol.shape import has_flow, has_sensitive


@dataclass(frozen=True)
class Stranded:
    """A run that could not go on with the new code, and why."""

    id: str
    version: str
    status: Status
    reason: str


@dataclass(frozen=True)
class DeployCheck:
    """What `admin.check` found."""

    checked: int
    stranded: list[Stranded]


async def check(
    session: Session, programs: Sequence[Program], keep: Collection[str], deps: Any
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
                    check_can_go_on(fold, code[name, run.version])
                    await _check_flows(session, code[name, run.version], fold, deps)
                except Misfit as why:
                    reason = f"{why}{_aside(run)}"
                    stranded.append(Stranded(run.id, run.version, run.status, reason))
    return DeployCheck(checked, stranded)


async def _check_flows(session: Session, program: Program, fold: Fold, deps: Any) -> None:
    if fold.flows:  # a child may hold its parent's values
        shapes = program.shape, await session.shape(root_of(fold.run.id))
        await check_flows(program, fold, deps, sensitive=any(map(has_sensitive, shapes)))


def _aside(run: RunRow) -> str:
    if run.status not in ENDS:
        return ""
    then = "retried" if run.end == "failed" or run.undo_failed else "undone"
    return f" ({run.status}, but it can still be {then})"


async def migrate_many(
    session: Session,
    runs: Sequence[str],
    source: str | None,
    change: VersionChange,
    dry_run: bool,
    deps: Any = None,
) -> AsyncIterator[tuple[str, Patch | Conflict]]:
    """These runs, or else those of version `source`: each with its patch, or why it stays."""
    for run in runs:  # so that a mistyped id moves nothing
        await session.row(run)
    pages = unfinished_runs(session.connection, change.program.name, source)
    for run in runs or [run.id async for page in pages for run in page]:
        try:
            if has_flow(change.program.shape):
                await _rehearse_move(session, run, change, deps)
            request = await migrate(session, run, change, dry_run=dry_run)
        except Conflict as why:
            yield run, why
        else:
            yield run, (request.payload or {})["patch"]


async def _rehearse_move(session: Session, run: str, change: VersionChange, deps: Any) -> None:
    """A flow that diverges would stall the run as soon as it had moved."""
    request, fold = await migrate(session, run, change, dry_run=True), Fold(run)
    async for event in session.store.events(run):
        if event.seq <= request.read:
            fold.apply(event)
    row, payload = fold.run, pack_payload(request.payload, b"")
    fold.apply(
        chain_event(
            run, row.seq + 1, request.migration, row.updated, payload=payload, previous=row.head
        )
    )
    try:
        await _check_flows(session, change.program, fold, deps)
    except Misfit as why:
        version = change.program.version
        raise Conflict(f"Run {run!r} cannot move to version {version!r}: {why}.") from None
