"""Routes that read."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime

from plait.admin import Admin
from plait.admin import status as services
from plait.client import Client, inbox
from plait.client.session import session_of
from plait.machine.rows import Status
from plait.machine.snapshot import RunInfo, Snapshot
from plait.protocol.errors import InvalidValue
from plait.protocol.events import read_event
from plait.protocol.names import check_name
from plait.web.access import Connected, Reader
from plait.web.api import models, streams
from plait.web.api.models import TheRun
from plait.web.paging import read_cursor, split_page, write_cursor

router = APIRouter()
Limit = Annotated[int, Query(ge=1, le=500)]
After = Annotated[int, Query(ge=0, lt=1 << 31, description="The last event that you have.")]


@router.get("/runs")
async def runs(
    _: Reader,
    client: Connected,
    label: Annotated[
        list[str], Query(default_factory=list, max_length=32, description="NAME=VALUE")
    ],
    status: Status | None = None,
    graph: str | None = None,
    version: str | None = None,
    tenant: str | None = None,
    since: AwareDatetime | None = None,
    before: AwareDatetime | None = None,
    cursor: str | None = None,
    limit: Limit = 50,
) -> models.RunPage:
    """The runs that match, newest first, created from `since` up to `before`."""
    ends = [read_cursor(cursor), (before.timestamp(), "") if before else None]
    rows = await session_of(client).store.find_runs(
        limit + 1,
        status=status,
        graph=_name(graph, "graph"),
        version=_name(version, "version"),
        tenant=_name(tenant, "tenant"),
        labels=_labels(label),
        before=min(filter(None, ends), default=None),
        since=since.timestamp() if since else None,
    )
    page, more = split_page(rows, limit)
    return models.RunPage(runs=[RunInfo.of(row) for row in page], next=more)


@router.get("/runs/{run}")
async def snapshot(
    _: Reader, run: TheRun, at: Annotated[int | None, Query(ge=1)] = None
) -> Snapshot:
    """The run now, or as it was after the event numbered `at`."""
    return await run.snapshot(at=at)


@router.get("/runs/{run}/wait")
async def wait(
    _: Reader,
    run: TheRun,
    request: Request,
    until: Literal["settled", "ended"] = "settled",
    timeout: Annotated[float, Query(ge=0, le=60)] = 30,
) -> Snapshot:
    """The run once it has settled or ended, or as it is after `timeout` seconds."""

    async def arrive() -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await (run.settled() if until == "settled" else session_of(run).ended(run.id))

    await streams.attend(request, arrive())
    return await run.snapshot()


@router.get("/runs/{run}/events")
async def events(_: Reader, run: TheRun, after: After = 0, limit: Limit = 200) -> models.EventPage:
    """A page of the run's log. `next` is the `after` of the next page."""
    last = (await session_of(run).row(run.id)).seq
    records = await session_of(run).store.tails({run.id: after}, limit)
    page = [models.Logged.of(read_event(*record)) for record in records]
    return models.EventPage(
        events=page, next=page[-1].seq if page and page[-1].seq < last else None
    )


@router.get(
    "/runs/{run}/stream",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
)
async def stream(
    _: Reader,
    run: TheRun,
    request: Request,
    after: After = 0,
    last_event_id: Annotated[str | None, Header(pattern=streams.ID, max_length=2000)] = None,
) -> StreamingResponse:
    """Server-sent events and chunks, until the run ends."""
    await session_of(run).row(run.id)
    lines = streams.lines(request, run, streams.StreamCursor(last_event_id or str(after)))
    headers = {"X-Accel-Buffering": "no"}
    return StreamingResponse(lines, headers=headers, media_type="text/event-stream")


@router.get("/waits")
async def waits(
    _: Reader, client: Connected, cursor: str | None = None, limit: Limit = 50
) -> models.InboxPage:
    """Open questions across runs, oldest first."""
    return await _inbox(client, "answer", cursor, limit)


@router.get("/doubts")
async def doubts(
    _: Reader, client: Connected, cursor: str | None = None, limit: Limit = 50
) -> models.InboxPage:
    """Open doubts across runs, oldest first."""
    return await _inbox(client, "doubt", cursor, limit)


@router.get("/graphs")
async def graphs(_: Reader, client: Connected) -> list[models.GraphVersion]:
    """Every version of every graph that this log has seen."""
    pairs = sorted(
        {(row.graph, row.version) for row in await session_of(client).store.shapes.all()}
    )
    return [models.GraphVersion(name=name, version=version) for name, version in pairs]


@router.get("/graphs/{graph}")
async def shape(
    _: Reader, client: Connected, graph: str, version: str | None = None
) -> dict[str, Any]:
    """A graph's nodes, edges and state, as shape.schema.json describes them."""
    name = check_name(models.decoded(graph), "A graph's name")
    return dict(await session_of(client).store.shapes.current(name, _name(version, "version")))


@router.get("/status")
async def status(_: Reader, client: Connected) -> services.Status:
    """Workers, queues, versions and dead letters."""
    return await Admin(client).status()


async def _inbox(
    client: Client, kind: Literal["answer", "doubt"], cursor: str | None, limit: int
) -> models.InboxPage:
    items, more = await inbox.page(session_of(client), kind, read_cursor(cursor), limit)
    return models.InboxPage(items=items, next=write_cursor(more))


def _name(text: str | None, what: str) -> str | None:
    return None if text is None else check_name(text, what)


def _labels(given: list[str]) -> dict[str, str]:
    pairs = [each.partition("=") for each in given]
    labels = {
        check_name(name, "A label's name"): check_name(value, "The VALUE in label=NAME=VALUE")
        for name, _, value in pairs
    }
    if len(labels) < len(set(pairs)):
        raise InvalidValue("A run has one value for each label. Give each name once.")
    return labels
