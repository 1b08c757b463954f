"""`publish`."""

from pathlib import Path
from typing import Final

from plait.cli.options import Json, Where, argument, command, option, switch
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
    out: Path = option("The site's folder.", "--output", "-o", default=..., metavar="DIR"),
    runs: list[str] | None = argument("Ids of runs, or exports.", None, metavar="RUN|FILE…"),
    no_payloads: bool = switch("--no-payloads", "The path and the actors only, from now on."),
    crashtest: list[Path] | None = option(
        "From `plait crashtest --json`. Repeatable.", metavar="REPORT.json"
    ),
    title: str | None = option("Of the index and the feed."),
    base_url: str | None = option("The site's address, for the feed's links.", metavar="URL"),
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
