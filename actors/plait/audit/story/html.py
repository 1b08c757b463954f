"""The macros with which the console and the published site show a story."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Final, Protocol

from jinja2 import Environment, PackageLoader, StrictUndefined

from plait.audit.story.entries import Attempt, Entry, Item, named, spelt
from plait.audit.story.story import Story
from plait.audit.story.waterfall import Waterfall, shares
from plait.audit.wording import money_text, printable, span_text, time_text, usage_text
from plait.protocol.files import files_in
from plait.protocol.names import short_digest
from plait.protocol.usage import counts

PAGE: Final = 100  # entries or items to a page
INNER: Final = 30  # the last so many entries of a child or an item are shown within its parent
DEPTH: Final = 3  # of children within children
STYLE: Final = Path(__file__).with_name("templates").joinpath("story.css").read_text("utf-8")
PICTURES: Final = {
    "image/png": "png",
    "image/jpeg": "jpg",
    "image/gif": "gif",
    "image/webp": "webp",
}
_LARGEST_PICTURE: Final = 10 << 20


class Links(Protocol):
    @property
    def is_live(self) -> bool:
        """Whether a script updates the page, and loads what is opened."""

    def run(self, run: str) -> str: ...

    def event(self, run: str, seq: int) -> str: ...

    def entries(self, run: str, page: int) -> str: ...

    def items(self, run: str, map: str, page: int) -> str: ...

    def request(self, run: str, attempt: Attempt) -> str: ...

    def file(self, run: str, file: Mapping[str, Any]) -> str | None: ...


@dataclass(frozen=True)
class Excerpt:
    """What one page shows of a story."""

    story: Story
    entries: Sequence[Entry]
    links: Links
    now: float
    children: Mapping[str, Story] = field(default_factory=dict)

    @property
    def run(self) -> str:
        return self.story.run.id

    def within(self, entry: Entry, depth: int) -> "Excerpt | None":
        if depth >= DEPTH or (child := self.children.get(entry.child or "")) is None:
            return None
        return replace(self, story=child, entries=child.entries[-INNER:])

    def waterfall(self) -> Waterfall:
        run = self.story.run
        is_over = run.end and not run.tally  # a map that it has left open takes no more time
        return Waterfall(self._lanes(self.entries, 0), run.updated if is_over else self.now)

    def _lanes(self, entries: Iterable[Entry], depth: int) -> Iterator[tuple[Entry, int]]:
        for entry in entries:
            yield entry, depth + entry.is_inner
            if inner := self.within(entry, depth):
                yield from inner._lanes(inner.entries, depth + 1)  # noqa: SLF001
            for item in entry.map.told if entry.map and depth < DEPTH else ():
                yield from self._lanes(item.entries[-INNER:], depth + 1)


def pages_of(count: int) -> int:
    return max(1, -(-count // PAGE))


def on_page(things: Sequence[Any], page: int) -> Sequence[Any]:
    return things[(page - 1) * PAGE : page * PAGE]


def entries_of(items: Iterable[Item]) -> list[Entry]:
    return [entry for item in items for entry in item.entries[-INNER:]]


def _is_picture(file: Mapping[str, Any]) -> bool:
    """An SVG can hold a script, so it is none."""
    is_small = isinstance(file["size"], int) and file["size"] <= _LARGEST_PICTURE
    return is_small and str(file["media_type"]) in PICTURES


def _visible(value: Any) -> Any:
    """A change of direction could disguise a name or an amount."""
    if type(value) is not str:
        return value
    return "\n".join(map(printable, value.expandtabs(4).split("\n")))


@cache
def macros() -> Any:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.globals |= {"INNER": INNER, "PAGE": PAGE, "digest": short_digest, "shares": shares}
    environment.tests["picture"] = _is_picture
    environment.filters |= {
        "named": named,
        "spelt": lambda value: spelt(value, None),
        "pretty": lambda value: json.dumps(value, ensure_ascii=False, indent=2),
        "files": lambda value: [*files_in(value)],
        "money": money_text,
        "usage": lambda used: usage_text(counts(used)),
        "span": span_text,
        "when": time_text,
        "number": "{:,}".format,
        "percent": "{:.2f}%".format,
    }
    return environment.get_template("story.html").module
