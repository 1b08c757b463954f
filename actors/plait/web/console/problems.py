"""The page of what has gone wrong."""

from fastapi import APIRouter, Request, Response

from plait.client import inbox
from plait.client.session import session_of
from plait.machine.fold import Fold
from plait.web import paging
from plait.web.access import Connected
from plait.web.console.rendering import Page, render
from plait.web.console.signin import Visitor

router = APIRouter(route_class=Page)


@router.get("/problems")
async def problems(request: Request, client: Connected, _: Visitor, page: str = "") -> Response:
    connection = session_of(client).connection
    doubts, more = await inbox.page(
        session_of(client), "doubt", paging.read_cursor(page), paging.SIZE
    )
    failed = await connection.store.find_runs(paging.SIZE, status="failed")
    folds = await connection.cache.folds({run.id: run.seq for run in failed})
    errors = {
        run: each.error if isinstance(each, Fold) else str(each) for run, each in folds.items()
    }
    return render(
        request,
        "problems",
        doubts=doubts,
        failed=failed,
        errors=errors,
        tracebacks={run: each.traceback for run, each in folds.items() if isinstance(each, Fold)},
        page=page,
        more=paging.write_cursor(more),
        more_failed=len(failed) == paging.SIZE,
    )
