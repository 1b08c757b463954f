"""The page of what has gone wrong."""

from dataclasses import dataclass, field
from typing import Final

from fastapi import APIRouter, Request, Response

from plait.admin.status import read_status
from plait.client.session import Session, session_of
from plait.machine.fold import Fold
from plait.machine.rows import RunRow
from plait.machine.snapshot import error_of
from plait.store import search
from plait.web import paging
from plait.web.access import Connected
from plait.web.console import cards, standing
from plait.web.console.maps import FailedMap, FailedMaps
from plait.web.console.rendering import Page, render
from plait.web.console.signin import Visitor

router = APIRouter(route_class=Page)
_NAMED: Final = 5  # of the runs that wait in a queue


@dataclass(frozen=True)
class Trouble:
    run: RunRow
    why: str
    can_retry: bool = False
    traceback: str | None = None
    maps: list[FailedMap] = field(default_factory=list)


@router.get("/problems")
async def problems(request: Request, client: Connected, _: Visitor, page: str = "") -> Response:
    session, maps = session_of(client), request.app.state.failed_maps
    doubts, more = await cards.in_doubt(client, paging.read_cursor(page))
    store, status = session.store, await read_status(session.connection, by_tenant=False)
    stalled = await search.stalled(store, [queue.name for queue in status.queues], status.time)
    failed = await store.find_runs(paging.SIZE + 1, status="failed", children=False)
    cancelled = await store.find_runs(search.LOOKED_AT, status="cancelled", children=False)
    half_undone = [run for run in cancelled if run.undo_failed]
    return render(
        request,
        "problems",
        doubts=doubts,
        page=page,
        more=paging.write_cursor(more),
        status=status,
        unserved=[
            (queue, (await search.due_in(store, queue.name, status.time))[:_NAMED])
            for queue in status.queues
            if queue.unserved
        ],
        stalled=await _troubles(session, maps, stalled),
        more_stalled=len(stalled) > paging.SIZE,
        failed=await _troubles(session, maps, half_undone) + await _troubles(session, maps, failed),
        more_failed=len(failed) > paging.SIZE,
    )


async def _troubles(session: Session, maps: FailedMaps, runs: list[RunRow]) -> list[Trouble]:
    runs = runs[: paging.SIZE]
    folds = await session.connection.cache.folds({run.id: run.seq for run in runs})
    return [await _trouble(session, maps, run, folds[run.id]) for run in runs]


async def _trouble(
    session: Session, maps: FailedMaps, run: RunRow, fold: Fold | Exception
) -> Trouble:
    if not isinstance(fold, Fold):
        return Trouble(run, str(fold))
    can_retry = "retry" in await standing.orders(session, run)
    if fold.stalled:
        return Trouble(run, fold.stalled, can_retry, fold.stall_traceback)
    found = await maps.of(session.store, fold)
    return Trouble(run, error_of(fold, [fold]) or "", can_retry, fold.traceback, found)
