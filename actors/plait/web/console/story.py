"""What a run's page tells, and the pages to which that opens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Final, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response

from plait.audit.narrator import Note
from plait.audit.story import html
from plait.audit.story.entries import Attempt, Entry, ItemState
from plait.audit.story.html import Excerpt
from plait.audit.story.story import has_story
from plait.audit.wording import usage_text
from plait.client.session import check_ref, session_of
from plait.dispatch.connection import Connection
from plait.machine.model_calls import RequestReader
from plait.protocol.events import MISSHAPEN, misshapen
from plait.protocol.names import short_digest
from plait.store.follower import Chunk, Follower
from plait.web.access import Connected
from plait.web.console.kept_runs import Reading, read_run
from plait.web.console.rendering import Page, render, url
from plait.web.console.signin import Visitor

router = APIRouter(route_class=Page)
Number = Annotated[int, Query(ge=1)]
_DRAFTS: Final = 20


class _Links:
    is_live = True

    def run(self, run: str) -> str:
        return url("/run", id=run)

    def event(self, run: str, seq: int) -> str:
        return url("/run", id=run, at=seq, until=seq + 20) + "#timeline"

    def entries(self, run: str, page: int) -> str:
        return url("/run/story", id=run, page=page)

    def items(self, run: str, map: str, page: int, state: str = "") -> str:
        return url("/run/map", id=run, step=map, state=state, page=page)

    def request(self, run: str, attempt: Attempt) -> str:
        return url("/run/request", id=run, claim=attempt.claim)

    def file(self, run: str, file: Mapping[str, Any]) -> str:
        return url("/file", id=file["id"])


_LINKS: Final = _Links()


@dataclass(frozen=True)
class Told:
    excerpt: Excerpt
    earlier: int  # entries that are left out
    lines: list[Note]
    diagram: str
    is_plain: bool

    show = property(lambda _: html.macros())
    style = url("/run/story.css", edition=short_digest(html.STYLE)[:8])
    usage_text = staticmethod(usage_text)

    @property
    def earlier_page(self) -> str:
        return _LINKS.entries(self.excerpt.run, html.pages_of(self.earlier))


async def tell(connection: Connection, run: str, at: int, until: int | None) -> Told:
    """The latest entries, the path as far as the event `at`, and the events up to `until`."""
    reading = await read_run(connection, run)
    entries = reading.story.entries
    earlier = max(0, len(entries) - html.PAGE)
    # A message that is still queued is shown beside the box in which it was typed.
    latest = [each for each in entries[earlier:] if each.kind != "user" or not each.pending]
    excerpt, is_plain = (
        await _excerpt(connection, reading, latest),
        not has_story(reading.story.shape),
    )
    return Told(excerpt, earlier, await reading.lines(until), reading.diagram(at), is_plain)


async def _excerpt(connection: Connection, reading: Reading, entries: Sequence[Entry]) -> Excerpt:
    children = await reading.children(entries)
    return Excerpt(reading.story, entries, _LINKS, connection.store.now(), children)


def _part(request: Request, part: str, run: str, **context: Any) -> Response:
    about = {"part": part, "id": run, "show": html.macros(), "style": Told.style}
    return render(request, "story_part", **about, **context)


@router.get("/run/story.css")
async def style() -> Response:
    return Response(html.STYLE, media_type="text/css")


@router.get("/run/story")
async def entries_page(
    request: Request, client: Connected, _: Visitor, id: str, page: Number = 1
) -> Response:
    connection = session_of(client).connection
    reading = await read_run(connection, check_ref(id))
    pages = _pages(len(reading.story.entries), page)
    excerpt = await _excerpt(connection, reading, html.on_page(reading.story.entries, page))
    pager = (page, pages, partial(_LINKS.entries, id))
    return _part(request, "entries", id, excerpt=excerpt, pager=pager)


@router.get("/run/map")
async def map_page(
    request: Request,
    client: Connected,
    _: Visitor,
    id: str,
    step: str,
    state: Literal[ItemState, "trouble", ""] = "",
    page: Number = 1,
) -> Response:
    connection = session_of(client).connection
    story = (await read_run(connection, check_ref(id))).story
    if (found := story.maps.get(step)) is None:
        raise HTTPException(404, "This run has no such map. Its page has a link to each.")
    among = found.troubled if state == "trouble" else found.items
    items = [each for _, each in sorted(among.items()) if state in ("", "trouble", each.state)]
    pager = (page, _pages(len(items), page), partial(_LINKS.items, id, step, state=state))
    shown = html.on_page(items, page)
    excerpt = Excerpt(story, html.entries_of(shown), _LINKS, connection.store.now())
    about = {"map": found, "items": shown, "state": state}
    return _part(request, "map", id, excerpt=excerpt, pager=pager, **about)


def _pages(count: int, page: int) -> int:
    if page > (pages := html.pages_of(count)):
        raise HTTPException(404, f"There is no page {page}. The last is {pages}.")
    return pages


@router.get("/run/request")
async def request_page(
    request: Request, client: Connected, _: Visitor, id: str, claim: Number
) -> Response:
    """It folds the run as far as that attempt, so it is asked for only when someone looks."""
    session = session_of(client)
    if (await session.row(check_ref(id))).erased:
        raise HTTPException(404, "This run's payloads have been erased.")
    reader = RequestReader(id, {claim})
    async for event in session.store.events(id):
        try:
            calls = reader.add(event)
        except MISSHAPEN:
            raise misshapen(event) from None
        if calls:
            return _part(request, "request", id, calls=calls, event=event, links=_LINKS)
    raise HTTPException(404, "No model's request is logged for this attempt.")


async def drafts(connection: Connection, run: str, seq: int) -> list[dict[str, str]]:
    """The text so far of each attempt that is streaming after the event `seq`."""
    texts: dict[tuple[str, str, int, str], list[str]] = {}
    async for item in Follower(connection.store, connection.watcher, run, seq).catch_up():
        if not isinstance(item, Chunk):
            break  # the page is about to be read again
        parts = texts.setdefault((item.run, item.step, item.attempt, item.node), [])
        if isinstance(item.value, str):
            parts.append(item.value)
        elif parts:
            parts.append("\n")
    found = [{"node": key[-1], "text": "".join(parts)} for key, parts in texts.items() if parts]
    return found[:_DRAFTS]
