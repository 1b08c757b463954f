"""The page of one run, and the orders that it takes."""

from collections import Counter
from typing import Annotated, Final

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from plait.client import Run
from plait.client.bulk import Action
from plait.client.session import session_of
from plait.client.unserved import why_unserved
from plait.machine.rows import ENDS, RunRow
from plait.machine.snapshot import Snapshot
from plait.protocol.names import root_of, short_digest, split_ref
from plait.protocol.shape import may_undo
from plait.web.access import Connected, by
from plait.web.console import cards, standing, story
from plait.web.console.finding import children_of
from plait.web.console.maps import open_maps
from plait.web.console.moments import Moment
from plait.web.console.rendering import Page, done, render, url
from plait.web.console.signin import Visitor, posted

router = APIRouter(route_class=Page)
Seq = Annotated[int | None, Query(ge=1)]
_CHILDREN: Final = 10


@router.get("/run")
async def run_page(
    request: Request, client: Connected, _: Visitor, id: str, at: Seq = None, until: Seq = None
) -> Response:
    run, session = client.run(id), session_of(client)
    connection, now = session.connection, await run.snapshot()
    fold = await connection.cache.fold(id, now.seq)
    shape = await connection.store.shapes.read(fold.run.shape)
    maps, undoable = open_maps(fold, shape), Counter(node for _, node in reversed(fold.undoable))
    row, unserved = await session.row(id), await _unserved(run, now)
    moment = await request.app.state.moments.after(session, row, at) if at else None
    then = (moment := moment or Moment(now, now.state)).run
    return render(
        request,
        "run",
        row=row,
        run=now,
        then=then,
        moment=moment,
        at=at,
        until=until,
        stamp=str(now.seq) if _is_at_rest(row) else _stamp(now, unserved),
        unserved=unserved,
        orders=await standing.orders(session, row),
        undoable=undoable if may_undo(shape) else None,
        maps=maps,
        parent=split_ref(id)[0],
        top=root_of(id),
        children=await children_of(connection.store, id, _CHILDREN),
        cards=await cards.of_run(client, now),
        story=await story.tell(connection, id, shape, then.seq, until or now.seq),
        messages=story.conversation(then.state),
    )


async def _unserved(run: Run[object], now: Snapshot) -> str | None:
    moving = now.status == "running" and not now.stalled
    return await why_unserved(session_of(run).connection, run.id) if moving else None


def _is_at_rest(row: RunRow) -> bool:
    """Whether its page can change only with an event of its own, so that nothing need be folded."""
    return row.status in ENDS and not row.tally


def _stamp(run: Snapshot, unserved: str | None) -> str:
    """A descendant's question, a step's progress and a worker can change with no event here."""
    open_steps = [*(wait.step for wait in run.waits), *(doubt.id for doubt in run.doubts)]
    reports = [str(each.updated) for each in run.progress]
    why = run.stalled or unserved or ""
    return short_digest(str(run.seq), run.status, why, *open_steps, *reports)


@router.get("/run/pulse")
async def pulse(client: Connected, _: Visitor, id: str) -> Response:
    """What an open page asks for often. It holds no connection, so it outlives any restart."""
    run, session = client.run(id), session_of(client)
    if _is_at_rest(row := await session.row(id)):
        return JSONResponse({"stamp": str(row.seq), "busy": False, "drafts": []})
    now = await run.snapshot()
    unserved = await _unserved(run, now)
    busy = now.status == "running" and not (unserved or now.stalled)
    drafts = await story.drafts(session.connection, id, now.seq) if busy else []
    return JSONResponse({"stamp": _stamp(now, unserved), "busy": busy, "drafts": drafts})


@router.post("/run")
async def order(
    request: Request, client: Connected, token: Visitor, id: str, do: Action
) -> Response:
    sent = await posted(request, token, "operate")
    run, session = client.run(id), session_of(client)
    before, reason = await session.row(id), sent.get("reason", "").strip() or None
    if do == "cancel":
        await run.cancel(undo="undo" in sent, by=by(token), reason=reason)
    else:
        await getattr(run, do)(by=by(token), reason=reason)
    under_way = sum(step.phase == "claimed" for _, step in await session.store.open_steps(id))
    said = standing.said_after(do, before, await session.row(id), under_way)
    return done(request, said, url("/run", id=id))
