"""The pages to which a run's story opens, and the files that it shows."""

import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Final

from plait.audit.site.family import Family
from plait.audit.site.record import folder_name
from plait.audit.story import html
from plait.audit.story.entries import Attempt
from plait.audit.story.html import Excerpt
from plait.audit.story.story import Story
from plait.machine.model_calls import RequestReader
from plait.protocol.errors import InvalidValue, UnknownFile
from plait.protocol.events import MISSHAPEN, misshapen

PAGE: Final = 200  # events to a page. Published links depend on it: it can never change.
FOLDERS: Final = ("story", "files")  # within a run's; they go when its payloads are withheld
_REPEATED: Final = 20_000  # characters of messages that a request's page repeats from the last

FileReader = Callable[[str], AsyncIterator[bytes]]
"""Gives a file's bytes by its id, or raises `UnknownFile`."""


def page_of(seq: int) -> int:
    return (seq - 1) // PAGE + 1


def page_name(page: int) -> str:
    return "index.html" if page == 1 else f"{page}.html"


@dataclass(frozen=True)
class SiteLinks:
    runs_folder: str  # as seen from the page
    files: set[tuple[str, str]]  # that the site has, by run and name
    is_live = False

    def run(self, run: str) -> str:
        return self._in(run, "index.html")

    def event(self, run: str, seq: int) -> str:
        return self._in(run, f"{page_name(page_of(seq))}#{seq}")

    def entries(self, run: str, page: int) -> str:
        return self.run(run) if page == 1 else self._in(run, f"story/{page}.html")

    def items(self, run: str, map: str, page: int) -> str:
        return self._in(run, f"story/{_map_page(map, page)}")

    def request(self, run: str, attempt: Attempt) -> str:
        return self._in(run, f"story/{_request_page(attempt.outcome)}")

    def file(self, run: str, file: Mapping[str, Any]) -> str | None:
        name = _file_name(file)
        return self._in(run, f"files/{name}") if (run, name) in self.files else None

    def _in(self, run: str, path: str) -> str:
        return f"{self.runs_folder}{folder_name(run)}/{path}"


async def read_stories(family: Family) -> dict[str, Story]:
    stories = {run: Story(run, family.shape) for run in family.threads}
    for run, story in stories.items():
        async for event in family.events(run):
            await story.add(event)
    return stories


def excerpt_of(stories: Mapping[str, Story], run: str, page: int, links: SiteLinks) -> Excerpt:
    story = stories[run]
    return Excerpt(story, html.on_page(story.entries, page), links, story.run.updated, stories)


def further_pages(
    stories: Mapping[str, Story], run: str, links: SiteLinks
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the values of each: the later entries, and the items of each map."""
    story = stories[run]
    pages = html.pages_of(len(story.entries))
    for page in range(2, pages + 1):
        excerpt, pager = excerpt_of(stories, run, page, links), partial(links.entries, run)
        yield f"{page}.html", {"part": "entries", "excerpt": excerpt, "pager": (page, pages, pager)}
    for id, found in story.maps.items():
        items = [each for _, each in sorted(found.items.items())]
        pages, pager = html.pages_of(len(items)), partial(links.items, run, id)
        for page in range(1, pages + 1):
            shown = html.on_page(items, page)
            excerpt = Excerpt(story, html.entries_of(shown), links, story.run.updated, stories)
            values = {"part": "map", "map": found, "items": shown, "excerpt": excerpt}
            yield _map_page(id, page), values | {"pager": (page, pages, pager)}


async def request_pages(family: Family, story: Story) -> AsyncIterator[tuple[str, dict[str, Any]]]:
    """One that repeats much of the last links to that, or a long chat's site would be quadratic."""
    if not story.requests:
        return
    reader = RequestReader(story.run.id, {each.claim for each in story.requests})
    last, sizes, page = list[Any](), [0], ""  # `sizes` are those of its first 0, 1, 2… messages
    async for event in family.events(story.run.id):
        try:
            calls = reader.add(event)
        except MISSHAPEN:
            raise misshapen(event) from None
        if not calls:
            continue
        messages = calls[0]["request"]["messages"]
        pairs = enumerate(zip(last, messages, strict=False))
        same = next((n for n, (a, b) in pairs if a != b), min(len(last), len(messages)))
        shared = (page, same) if sizes[same] > _REPEATED else None
        del sizes[same + 1 :]
        for message in messages[same:]:
            sizes.append(sizes[-1] + len(json.dumps(message)))
        last, page = messages, _request_page(event.seq)
        yield page, {"part": "request", "calls": calls, "shared": shared, "event": event}


async def copy_files(
    story: Story, staged: Path, published: Path, read: FileReader | None
) -> set[tuple[str, str]]:
    """Returns those that the site will have, which includes the ones that it has already."""
    found = set()
    for id, file in story.files.items():
        name = _file_name(file)
        if read and not (published / name).exists():
            with suppress(UnknownFile):  # a run may mention one that its log never had
                await _copy(read(id), staged / name, file)
        if (staged / name).exists() or (published / name).exists():
            found.add((story.run.id, name))
    return found


async def _copy(chunks: AsyncIterator[bytes], path: Path, file: Mapping[str, Any]) -> None:
    digest = sha256(first := await anext(chunks, b""))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as copy:
        copy.write(first)
        async for chunk in chunks:
            digest.update(chunk)
            copy.write(chunk)
    if digest.hexdigest() != file["sha256"]:
        raise InvalidValue(
            f"The file {file['id']} is not the one that the run's events describe. "
            "Export the run again, or publish it without --files."
        )


def _file_name(file: Mapping[str, Any]) -> str:
    """A web server goes by the ending, so nothing that is uploaded is served as a page."""
    return f"{file['id']}.{html.PICTURES.get(str(file['media_type']), 'bin')}"


def _map_page(id: str, page: int) -> str:
    return f"map-{folder_name(id)}-{page}.html"


def _request_page(outcome: int) -> str:
    return f"request-{outcome}.html"
