"""`plait demo`: a refund is paid once, although its worker is killed at the worst moment."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from plait.cli.options import Json, option
from plait.cli.terminal import say_json
from plait.machine.snapshot import as_json


def demo(
    folder: Path | None = option(
        "A new or empty folder in which to keep the log and ledger.", "--dir"
    ),
    model: str | None = option(
        "A real model for the assessment: anthropic:NAME, openai:NAME or openai:NAME@URL.",
        metavar="SPEC",
    ),
    json: Json = False,
) -> None:
    """Watch a refund survive a SIGKILL. By default it needs no server and no API key."""
    from plait.cli.demo.story import tell

    with redirect_stdout(sys.stderr if json else sys.stdout):
        end = tell(folder, model)
    if json:
        say_json(as_json(end))
