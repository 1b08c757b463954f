"""Writing the site's files. Pages carry their own style, so an old one never needs a new file."""

from base64 import b64encode
from collections.abc import Mapping
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Final
from uuid import uuid5

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from plait.audit.diagrams.svg import svg
from plait.audit.narrator import Narrator
from plait.audit.records.export import export_lines
from plait.audit.site.family import Family
from plait.audit.site.posts import Post, post
from plait.audit.site.record import Record, folder_name
from plait.audit.site.stories import (
    PAGE,
    FileReader,
    SiteLinks,
    copy_files,
    excerpt_of,
    further_pages,
    page_name,
    page_of,
    read_stories,
    request_pages,
)
from plait.audit.story import html
from plait.audit.story.story import Story
from plait.audit.wording import printable, time_text, usage_text
from plait.machine.snapshot import moment
from plait.protocol.events import misshapen
from plait.protocol.names import split_ref

_WIDTH: Final = 2000  # of one value; the export has all of it


async def write_family(
    folder: Path, published: Path, family: Family, read: FileReader | None
) -> None:
    """Into `folder`, from where it will be moved to `published`."""
    stories, files = await read_stories(family), set[tuple[str, str]]()
    for run, story in stories.items():
        own = Path("runs", folder_name(run))
        files |= await copy_files(story, folder / own / "files", published / own / "files", read)
    for run in stories:
        own = folder / "runs" / folder_name(run)
        await _write_thread(own, family, run, stories, SiteLinks("../", files))
        links = SiteLinks("../../", files)
        about = {"run": stories[run].run, "links": links}
        for name, values in further_pages(stories, run, links):
            _render(own / "story" / name, "story_part.html", **about, **values)
        async for name, values in request_pages(family, stories[run]):
            _render(own / "story" / name, "story_part.html", **about, **values)
    export = folder / "runs" / folder_name(family.run) / "export.jsonl"
    with export.open("w", encoding="utf-8", newline="\n") as file:
        async for line in export_lines(family, payloads=not family.withheld):
            file.write(line)


async def _write_thread(
    folder: Path, family: Family, run: str, stories: Mapping[str, Story], links: SiteLinks
) -> None:
    thread = family.threads[run]
    shape = await family.shape(thread.row.shape)
    diagram = svg(shape, thread.taken)
    _write(folder / "graph.svg", diagram)
    about = {
        "family": family,
        "thread": thread,
        "run": thread.row,
        "parent": split_ref(run)[0],
        "diagram": Markup(diagram),  # `svg` escapes all text
        "pages": page_of(thread.row.seq),
        "excerpt": excerpt_of(stories, run, 1, links),
        "pager": (1, html.pages_of(len(stories[run].entries)), partial(links.entries, run)),
    }
    narrator = Narrator(shape, _WIDTH)
    posts: list[Post] = []
    async for event in family.events(run):
        if key := event.shape:
            narrator.use(await family.shape(key))
        try:
            posts.append(post(event, narrator))
        except (LookupError, TypeError, ValueError, AttributeError):
            raise misshapen(event) from None
        if len(posts) == PAGE or event.seq == thread.row.seq:
            page = page_of(event.seq)
            _render(folder / page_name(page), "run.html", page=page, posts=posts, **about)
            posts = []


def write_front(folder: Path, record: Record, now: float) -> None:
    runs = sorted(record.runs.items(), key=lambda each: -each[1].updated)
    tests = sorted(record.crashtests.items(), key=lambda each: -each[1].published)
    for key, test in tests:
        _render(folder / "crashtests" / f"{folder_name(key)}.html", "crashtest.html", test=test)
    times = [run.updated for _, run in runs] + [test.published for _, test in tests]
    about = {"site": record, "runs": runs, "tests": tests, "updated": max(times, default=now)}
    _render(folder / "index.html", "index.html", **about)
    _render(folder / "feed.xml", "feed.xml", urn=lambda name: uuid5(record.id, name).urn, **about)


def _render(path: Path, template: str, **values: Any) -> None:
    _write(path, _environment().get_template(template).render(values))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


@cache
def _environment() -> Environment:
    loader = PackageLoader(__package__)
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # XML cannot hold control characters, and a change of direction could disguise a name.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    style = loader.get_source(environment, "style.css")[0] + html.STYLE
    environment.globals |= {
        "style": Markup(style),  # the package's own file
        "style_hash": b64encode(sha256(style.encode()).digest()).decode(),
        "PAGE": PAGE,
        "show": html.macros(),
    }
    environment.filters |= {
        "folder": folder_name,
        "page_name": page_name,
        "page_of": page_of,
        "usage": usage_text,
        "many": lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}",
        "when": time_text,
        "iso": lambda time: moment(time).isoformat(timespec="milliseconds"),
    }
    return environment
