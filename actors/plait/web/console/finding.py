"""The list of runs, and the list of one run's children."""

from collections import Counter
from dataclasses import dataclass, fields
from itertools import islice
from typing import Annotated, Any, Final, Literal, get_args

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from plait.client.session import Session, session_of
from plait.machine.rows import RunRow, Status
from plait.protocol.errors import InvalidValue
from plait.protocol.names import SEPARATOR, check_name
from plait.store import search
from plait.store.listing import check_filter
from plait.web import paging
from plait.web.access import Connected
from plait.web.console.rendering import Page, render, url
from plait.web.console.signin import Visitor
from plait.web.console.standing import without_worker

router = APIRouter(route_class=Page)
CHILDREN: Final = 100


@dataclass
class RunFilter:
    """As it was typed, and as it stands in an address."""

    q: str = ""
    status: Literal[Status, ""] = ""
    graph: str = ""
    tenant: str = ""
    label: str = ""
    marked: Literal["1", ""] = ""

    @property
    def given(self) -> dict[str, str]:
        typed = {each.name: getattr(self, each.name).strip() for each in fields(self)}
        return {name: text for name, text in typed.items() if text}

    def wanted(self) -> dict[str, Any]:
        """The arguments for `Store.find_runs`."""
        get = self.given.get
        text = check_name(get("q"), "What you search for") if get("q") else None
        known = check_filter(get("status"), get("graph"), get("tenant"), _label(get("label")))
        return known | {"text": text, "marked": bool(self.marked)}


Filtered = Annotated[RunFilter, Depends()]


def _label(text: str | None) -> dict[str, str]:
    if not text:
        return {}
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name and value and text.isprintable()):
        raise InvalidValue("Write a label as name=value, such as customer=42.")
    return {name: value}


@router.get("/")
async def run_list(
    request: Request,
    client: Connected,
    _: Visitor,
    filter: Filtered,
    children: Literal["1", ""] = "",
    id: str = "",
    page: str = "",
) -> Response:
    if id := id.strip():
        return RedirectResponse(url("/run", id=id), 303)
    store, below = session_of(client).store, bool(children) or SEPARATOR in filter.q
    rows, error, only_children = [], "", False
    try:
        wanted = filter.wanted() | {"before": paging.read_cursor(page)}
        rows = await store.find_runs(paging.SIZE + 1, children=below, **wanted)
        only_children = not (rows or below) and bool(await store.find_runs(1, **wanted))
    except InvalidValue as refusal:
        error = str(refusal)
    runs, more = paging.split_page(rows, paging.SIZE)
    return render(
        request,
        "runs",
        422 if error else 200,
        runs=runs,
        unserved=await without_worker(session_of(client), runs),
        error=error,
        filters=filter.given,
        children="1" if below else "",
        only_children=only_children,
        statuses=get_args(Status),
        page=page,
        more=more,
    )


@dataclass(frozen=True)
class Children:
    counts: dict[Status, int]  # of all of them
    rows: list[RunRow]
    more: bool
    unserved: set[str]


async def children_of(
    session: Session, run: str, size: int, first: int = 0, only: str = ""
) -> Children:
    found = await search.children(session.store, run)
    matching = (id for id, status in found.items() if only in ("", status))
    ids = list(islice(matching, first, first + size + 1))
    rows = await session.store.runs(ids[:size]) if ids else {}
    counts = Counter(found.values())
    in_order = {status: counts[status] for status in get_args(Status) if counts[status]}
    listed = [rows[id] for id in ids if id in rows]
    return Children(in_order, listed, len(ids) > size, await without_worker(session, listed))


@router.get("/children")
async def child_list(
    request: Request,
    client: Connected,
    _: Visitor,
    id: str,
    status: Literal[Status, ""] = "",
    page: Annotated[int, Query(ge=0, le=1 << 31)] = 0,
) -> Response:
    session = session_of(client)
    await session.row(client.run(id).id)
    found = await children_of(session, id, CHILDREN, page * CHILDREN, status)
    return render(request, "children", id=id, status=status, page=page, children=found)
