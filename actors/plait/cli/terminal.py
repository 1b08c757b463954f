"""Printing. Whatever comes from a run is data: it cannot move the cursor or set a colour."""

import json
import sys
from collections.abc import Sequence
from typing import Any, Final

import typer

from plait.audit.wording import printable
from plait.protocol.errors import PlaitError

_STYLES: Final[dict[str, dict[str, Any]]] = {
    "plain": {},
    "title": {"bold": True},
    "quiet": {"dim": True},
    "good": {"fg": "green"},
    "wait": {"fg": "cyan"},
    "warn": {"fg": "yellow"},
    "bad": {"fg": "red"},
}
STATUS_TONES: Final = {
    "completed": "good",
    "running": "plain",
    "waiting": "wait",
    "paused": "wait",
    "in_doubt": "warn",
    "failed": "bad",
    "cancelled": "bad",
}

Part = str | tuple[str, str]
"""Text, or text and its tone."""


def say(*parts: Part, err: bool = False) -> None:
    toned = ((part, "plain") if isinstance(part, str) else part for part in parts)
    line = "".join(typer.style(printable(text), **_STYLES[tone]) for text, tone in toned)
    typer.echo(line, err=err)


def complain(message: str) -> None:
    first, *rest = message.split("\n")
    say(("error: ", "bad"), first, err=True)
    for line in rest:
        say(line, err=True)


def confirm(question: str) -> None:
    typer.echo(f"{question} [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        typer.echo(err=True)
        raise PlaitError("Nothing was done. Answer y, or pass --yes.")


def say_json(value: Any) -> None:
    sys.set_int_max_str_digits(0)  # these numbers have passed the limit on a value's size
    typer.echo(json.dumps(value, indent=2))


def say_either(json: bool, value: Any, *lines: Part, err: bool = False) -> None:
    """The value for a program that has asked for JSON, or else the lines for a person."""
    if json:
        return say_json(value)
    for line in lines:
        say(line, err=err)


def say_table(header: Sequence[str], rows: Sequence[Sequence[Part]]) -> None:
    lines = [[(cell, "plain") if isinstance(cell, str) else cell for cell in row] for row in rows]
    lines.insert(0, [(name, "title") for name in header])
    widths = [max(len(line[column][0]) for line in lines) for column in range(len(header) - 1)]
    for line in lines:
        padded = zip(line, widths, strict=False)
        say(*((text.ljust(width + 2), tone) for (text, tone), width in padded), line[-1])
