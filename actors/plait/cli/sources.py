"""RUN|FILE: the argument of the commands that read a log or an export alike."""

import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated

import typer

from plait.audit.records.file_source import FileSource
from plait.audit.records.source import LogSource, Source
from plait.cli.options import Where
from plait.protocol.errors import InvalidValue, PlaitError, Unavailable

RunOrFile = Annotated[
    str, typer.Argument(metavar="RUN|FILE", help="A run's id, or a file from `plait export`.")
]


@asynccontextmanager
async def open_source(where: Where, name: str) -> AsyncIterator[Source]:
    """A file of that name comes first, and then no log is opened."""
    if os.path.isfile(name):
        source = FileSource(name)
        with progress("Reading", os.path.getsize(name)) as source.on_scan:
            await source.runs()
        yield source
        return
    if name == "-" or (os.path.exists(name) and not os.path.isdir(name)):
        raise InvalidValue("An export is read twice, so it cannot be piped. Save it to a file.")
    from plait.client.session import check_ref  # reading a file does without the client

    found = False
    try:
        async with where.session(reading=True) as session:
            row = await session.row(check_ref(name))
            found = True
            yield LogSource(session.store, row.id)
    except PlaitError as error:
        if found or isinstance(error, Unavailable) or not name.endswith((".jsonl", ".json")):
            raise
        raise InvalidValue(f"There is no file {name}. Check the path.") from None


@contextmanager
def progress(doing: str, total: int, *, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Gives a function to tell how much is done. It draws only at a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=total)
        yield lambda done: bar.update(task, completed=done)
