"""`plait demo`: a refund is paid once, although its worker is killed at the worst moment."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    folder: Annotated[
        Path | None,
        typer.Option("--dir", help="A new or empty folder in which to keep the log and ledger."),
    ] = None,
) -> None:
    """Watch a refund survive a SIGKILL. It needs no server and no API key."""
    from plait.cli.demo.story import tell

    tell(folder)
