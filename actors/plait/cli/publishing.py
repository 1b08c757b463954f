"""`publish`."""

from pathlib import Path
from typing import Annotated, Final

import typer

from plait.cli.options import Json, Where, command
from plait.cli.sources import open_source
from plait.cli.terminal import say, say_json
from plait.protocol.errors import InvalidValue

_WITHHELD: Final = {
    None: "",
    "sensitive": ", with no payloads, as it has a sensitive field",
    "erased": ", with no payloads, as it was erased",
    "asked": ", with no payloads",
}


@command
async def publish(
    where: Where,
    out: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The site's folder.")],
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="RUN|FILE…", help="Ids of runs, or exports.")
    ] = None,
    no_payloads: Annotated[
        bool, typer.Option("--no-payloads", help="The path and the actors only, from now on.")
    ] = False,
    crashtest: Annotated[
        list[Path] | None,
        typer.Option(metavar="REPORT.json", help="From `plait crashtest --json`. Repeatable."),
    ] = None,
    title: Annotated[str | None, typer.Option(help="Of the index and the feed.")] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The site's address, for the feed's links.")
    ] = None,
    json: Json = False,
) -> None:
    """Write runs as a static site of plain HTML, or add them to one."""
    from plait.audit.site.record import folder_name
    from plait.audit.site.site import publishing

    if not (runs or crashtest):
        raise InvalidValue("Name a run, an export or a --crashtest report. `plait ls` lists runs.")
    entries = {}
    with publishing(out, payloads=not no_payloads, title=title, base_url=base_url) as site:
        for report in crashtest or ():
            site.add_crashtest(report)
        for run in runs or ():
            async with open_source(where, run) as source:
                entries[source.run] = await site.add(source)
    pages = {run: str(out / "runs" / folder_name(run) / "index.html") for run in entries}
    if json:
        return say_json({"index": str(out / "index.html"), "runs": pages})
    for run, entry in entries.items():
        posts = sum(head.seq for head in entry.heads.values())
        say((run, "title"), f": {posts} posts{_WITHHELD[entry.withheld]}")
        say((f"  {pages[run]}", "quiet"))
    say((f"Published. Open {out / 'index.html'}", "good"))
