"""The list of runs, the page of one, and the orders that it takes."""

from typing import Annotated, Final, Literal, get_args

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from plait.client.session import session_of
from plait.machine.rows import Status
from plait.machine.snapshot import Snapshot
from plait.protocol.errors import InvalidValue
from plait.protocol.names import check_name, check_tenant, short_digest, split_ref, step_ref
from plait.web import paging
from plait.web.access import Connected, by
from plait.web.console import questions, story
from plait.web.console.rendering import Page, done, render, url
from plait.web.console.signin import Visitor, posted

router = APIRouter(route_class=Page)
Seq = Annotated[int | None, Query(ge=1)]
_DONE: Final = {"pause": "Paused.", "resume": "Resumed.", "retry": "Retried."}


@router.get("/")
async def run_list(
    request: Request,
    client: Connected,
    _: Visitor,
    status: Literal[Status, ""] = "",
    graph: str = "",
    tenant: str = "",
    label: str = "",
    id: str = "",
    page: str = "",
) -> Response:
    if id := id.strip():
        return RedirectResponse(url("/run", id=id), 303)
    filters = {"status": status, "graph": graph.strip(), "label": label.strip()}
    filters["tenant"] = tenant.strip()
    rows, error = [], ""
    try:
        rows = await session_of(client).store.find_runs(
            paging.SIZE + 1,
            status=status or None,
            graph=check_name(graph.strip(), "A graph's name") if graph.strip() else None,
            tenant=check_tenant(tenant.strip() or None),
            labels=_label(filters["label"]),
            before=paging.read_cursor(page),
        )
    except InvalidValue as refusal:
        error = str(refusal)
    runs, more = paging.split_page(rows, paging.SIZE)
    return render(
        request,
        "runs",
        422 if error else 200,
        runs=runs,
        error=error,
        filters=filters,
        statuses=get_args(Status),
        page=page,
        more=more,
    )


def _label(text: str) -> dict[str, str]:
    if not text:
        return {}
    name, _, value = text.partition("=")
    if not (name and value and text.isprintable()):
        raise InvalidValue("Write a label as name=value, such as customer=42.")
    return {name.strip(): value.strip()}


@router.get("/run")
async def run_page(
    request: Request, client: Connected, _: Visitor, id: str, at: Seq = None, until: Seq = None
) -> Response:
    run, connection = client.run(id), session_of(client).connection
    row, now = await session_of(client).row(id), await run.snapshot()
    then = now if at is None else await run.snapshot(at=at)
    shape = await connection.store.shapes.read(row.shape)
    asked = [await questions.find(client, id, wait.step) for wait in now.waits[: paging.SIZE]]
    family = await connection.store.descendants(id)
    return render(
        request,
        "run",
        row=row,
        run=now,
        then=then,
        at=at,
        until=until,
        stamp=_stamp(now),
        parent=split_ref(id)[0],
        children=[each for each in family if split_ref(each.id)[0] == id],
        questions=[each for each in asked if each],
        doubts=[(*split_ref(step_ref(id, each.id)), each) for each in now.doubts[: paging.SIZE]],
        story=await story.tell(connection, id, shape, then.seq, until or now.seq),
        messages=story.conversation(then.state),
    )


def _stamp(run: Snapshot) -> str:
    """A descendant's question can change while the run itself logs nothing."""
    open_steps = [*(wait.step for wait in run.waits), *(doubt.id for doubt in run.doubts)]
    return short_digest(str(run.seq), run.status, *open_steps)


@router.get("/run/pulse")
async def pulse(client: Connected, _: Visitor, id: str) -> Response:
    """What an open page asks for often. It holds no connection, so it outlives any restart."""
    run = await client.run(id).snapshot()
    busy = run.status == "running"
    drafts = await story.drafts(session_of(client).connection, id, run.seq) if busy else []
    return JSONResponse({"stamp": _stamp(run), "busy": busy, "drafts": drafts})


@router.post("/run")
async def order(
    request: Request,
    client: Connected,
    token: Visitor,
    id: str,
    do: Literal["cancel", "pause", "resume", "retry"],
) -> Response:
    sent = await posted(request, token, "operate")
    run, reason = client.run(id), sent.get("reason", "").strip() or None
    if do == "cancel":
        await run.cancel(undo="undo" in sent, by=by(token), reason=reason)
    else:
        await getattr(run, do)(by=by(token), reason=reason)
    return done(request, _DONE.get(do, "Cancelled."), url("/run", id=id))
