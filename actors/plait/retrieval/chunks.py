"""Cuts a text into passages of about one paragraph."""

import re
import textwrap
from collections.abc import Iterator

MAX_CHUNK = 1500

_HEADING = re.compile(r"#{1,6} .*|[^.!?。]{1,60}")
_UNDERLINE = re.compile(r"[-=~]{3,}")


def chunks(text: str) -> Iterator[tuple[int, str]]:
    """Each paragraph with the number of its first line. A heading stays with what follows it."""
    start, size = 0, 0
    held: list[str] = []
    for number, line in _lines(text):
        if held and (size + len(line) > MAX_CHUNK or (not line and not _only_headings(held))):
            yield start, "\n".join(held).strip()
            held, size = [], 0
        if line or (held and held[-1]):
            start = start if held else number
            held.append(line)
            size += len(line) + 1
    if held:
        yield start, "\n".join(held).strip()


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        pieces = textwrap.wrap(line, MAX_CHUNK) if len(line) > MAX_CHUNK else [line.rstrip()]
        for piece in pieces or [""]:
            yield number, piece


def _only_headings(lines: list[str]) -> bool:
    """Whether these are a title and perhaps a subtitle, which say little on their own."""
    words = [line for line in lines if line and not _UNDERLINE.fullmatch(line)]
    return len(words) <= 2 and all(_HEADING.fullmatch(line) for line in words)
