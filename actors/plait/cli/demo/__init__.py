"""`plait demo`: a refund is paid once, although its worker is killed at the worst moment."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from plait.cli.options import Json
from plait.cli.terminal import say_json
from plait.machine.snapshot import as_json


def demo(
    folder: Annotated[
        Path | None,
        typer.Option("--dir", help="A new or empty folder in which to keep the log and ledger."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="A real model for the assessment: anthropic:NAME, openai:NAME or openai:NAME@URL.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Watch a refund survive a SIGKILL. By default it needs no server and no API key."""
    from plait.cli.demo.story import tell

    with redirect_stdout(sys.stderr if json else sys.stdout):
        end = tell(folder, model)
    if json:
        say_json(as_json(end))
