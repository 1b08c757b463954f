"""The page of one run, and the orders that it takes."""

from collections import Counter
from typing import Annotated, Final

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from plait.client import Run
from plait.client.bulk import Action
from plait.client.session import session_of
from plait.client.unserved import find_unserved, live_family
from plait.dispatch.connection import Connection
from plait.machine.rows import ENDS, RunRow
from plait.machine.snapshot import Snapshot, live_children, snapshot
from plait.protocol.names import root_of, short_digest, split_ref
from plait.protocol.shape import may_undo
from plait.web.access import Connected, by
from plait.web.console import cards, standing, story
from plait.web.console.finding import children_of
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
    session = session_of(client)
    connection, now = session.connection, await _snapshot(client.run(id))
    fold = await connection.cache.fold(id, now.seq)
    shape = await connection.store.shapes.read(fold.run.shape)
    undoable = Counter(node for _, node in reversed(fold.undoable))
    row = await session.row(id)
    stamp, unserved = (str(now.seq), None) if _is_at_rest(row) else await _pulse(connection, now)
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
        stamp=stamp,
        unserved=unserved,
        orders=await standing.orders(session, row),
        undoable=undoable if may_undo(shape) else None,
        maps=await request.app.state.failed_maps.of(connection.store, fold),
        parent=split_ref(id)[0],
        top=root_of(id),
        children=await children_of(session, id, _CHILDREN),
        cards=[] if _is_at_rest(row) else await cards.of_run(client, now),
        story=await story.tell(connection, id, then.seq, until),
    )


async def _snapshot(run: Run[object]) -> Snapshot:
    """`run.snapshot()` reads an ended run afresh, in case its id has been used again."""
    session = session_of(run)
    row = await session.row(run.id)
    fold = session.connection.cache.use(run.id, row.seq) if _is_at_rest(row) else None
    if fold and fold.run.head == row.head and not any(live_children(fold)):
        return snapshot(fold, {})
    return await run.snapshot()


def _is_at_rest(row: RunRow) -> bool:
    """Whether its page can change only with an event of its own, so that nothing need be folded."""
    return row.status in ENDS and not row.tally


async def _pulse(connection: Connection, run: Snapshot) -> tuple[str, str | None]:
    """A stamp that changes whenever the page would, and why no worker takes the run, if none does.

    A descendant, a step's progress and the workers can change while the run itself logs nothing.
    """
    family = await live_family(connection, run.id)
    moving = run.status == "running" and not run.stalled
    found = await find_unserved(connection, family) if moving else None
    unserved = found.reason if found else None
    seqs = [run.seq, *(each.run.seq for each in family[1:])]
    parts = [*seqs, *(each.updated for each in run.progress), run.status, run.stalled, unserved]
    open_steps = [*(wait.step for wait in run.waits), *(doubt.id for doubt in run.doubts)]
    return short_digest(*map(str, parts), *open_steps), unserved


@router.get("/run/pulse")
async def pulse(client: Connected, _: Visitor, id: str) -> Response:
    """What an open page asks for often. It holds no connection, so it outlives any restart."""
    run, session = client.run(id), session_of(client)
    if _is_at_rest(row := await session.row(id)):
        return JSONResponse({"stamp": str(row.seq), "busy": False, "drafts": []})
    now = await run.snapshot()
    stamp, unserved = await _pulse(session.connection, now)
    busy = now.status == "running" and not (unserved or now.stalled)
    drafts = await story.drafts(session.connection, id, now.seq) if busy else []
    return JSONResponse({"stamp": stamp, "busy": busy, "drafts": drafts})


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
