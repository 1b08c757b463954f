"""`publish`."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Final

from plait.audit.records.file_source import FileSource
from plait.audit.records.source import Source
from plait.cli.options import Json, Where, argument, command, option, switch
from plait.cli.sources import open_source
from plait.cli.terminal import say, say_json
from plait.protocol.errors import InvalidValue, UnknownFile

_WITHHELD: Final = {
    None: "",
    "sensitive": ", with no payloads, as it has a sensitive field",
    "erased": ", with no payloads, as it was erased",
    "asked": ", with no payloads",
}


@command
async def publish(
    where: Where,
    out: Path = option("The site's folder.", "--output", "-o", default=..., metavar="DIR"),
    runs: list[str] | None = argument("Ids of runs, or exports.", None, metavar="RUN|FILE…"),
    no_payloads: bool = switch(
        "--no-payloads",
        "Leave out all values of these runs, now and when they are published again.",
    ),
    files: bool = switch("--files", "Also publish the files that the runs show."),
    crashtest: list[Path] | None = option(
        "A report from `plait crashtest --json` to publish. You can give several.",
        metavar="REPORT.json",
    ),
    title: str | None = option("The title of the site's index and feed."),
    base_url: str | None = option("The site's address, for the feed's links.", metavar="URL"),
    json: Json = False,
) -> None:
    """Write runs as a static site of plain HTML, or add them to one."""
    from plait.audit.site.record import folder_name
    from plait.audit.site.site import publishing

    if not (runs or crashtest):
        raise InvalidValue("Name a run, an export or a --crashtest report. `plait ls` lists runs.")
    if files and no_payloads:
        raise InvalidValue("Files are payloads, so give either --files or --no-payloads.")
    entries = {}
    with publishing(out, payloads=not no_payloads, title=title, base_url=base_url) as site:
        for report in crashtest or ():
            site.add_crashtest(report)
        for run in runs or ():
            async with open_source(where, run) as source, AsyncExitStack() as stack:
                read = await _file_reader(where, source, stack) if files else None
                entries[source.run] = await site.add(source, read)
    pages = {run: str(out / "runs" / folder_name(run) / "index.html") for run in entries}
    if json:
        return say_json({"index": str(out / "index.html"), "runs": pages})
    for run, entry in entries.items():
        posts = sum(head.seq for head in entry.heads.values())
        say((run, "title"), f": {posts} posts{_WITHHELD[entry.withheld]}")
        say((f"  {pages[run]}", "quiet"))
    say((f"Published. Open {out / 'index.html'}", "good"))


async def _file_reader(
    where: Where, source: Source, stack: AsyncExitStack
) -> Callable[[str], AsyncIterator[bytes]]:
    from plait.admin.exported_files import folder_of

    async def from_export(id: str) -> AsyncIterator[bytes]:
        if not folder.is_dir():
            raise InvalidValue(f"The run has files, and {folder} is missing. Copy it here too.")
        if not (folder / id).is_file():
            raise UnknownFile(f"The export has no file {id}.")
        with (folder / id).open("rb") as file:
            while chunk := file.read(1 << 20):
                yield chunk

    async def from_log(id: str) -> AsyncIterator[bytes]:
        async for chunk in files.stream((await files.find(id)).saved.file):
            yield chunk

    if isinstance(source, FileSource):
        folder = folder_of(source.path)
        return from_export
    files = (await stack.enter_async_context(where.session(reading=True))).connection.files
    return from_log
