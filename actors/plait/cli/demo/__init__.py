"""`plait demo`: a refund is paid once, although its worker is killed at the worst moment."""

from pathlib import Path
from typing import Annotated

import typer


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
) -> None:
    """Watch a refund survive a SIGKILL. By default it needs no server and no API key."""
    from plait.cli.demo.story import tell

    tell(folder, model)
