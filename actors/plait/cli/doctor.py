"""`doctor`."""

from typing import Annotated

import typer

from plait.admin.doctor import Finding, all_runs, examine, examine_shared
from plait.cli.options import Json, Where, command
from plait.cli.terminal import say, say_json


@command
async def doctor(
    where: Where,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]…", help="Default: all.")
    ] = None,
    json: Json = False,
) -> int:
    """Check the log against Plait's promises, and its indexes against its events."""
    findings: list[Finding] = []
    async with where.client(reading=True) as client:
        log = client._session.connection.store
        ids = [(await client._session.row(client.run(run).id)).id for run in runs or ()]
        ids = ids or [run async for run in all_runs(log)]
        for run in ids:
            findings += await examine(log, run)
        if not runs:
            findings += await examine_shared(log)
    if json:
        say_json({"runs": len(ids), "findings": [finding._asdict() for finding in findings]})
        return int(bool(findings))
    for run, seq, problem in findings:
        place = f"Run {run}" * bool(run) + f", event {seq}" * bool(seq)
        say((f"{place}: " if place else "", "bad"), problem)
    say((f"Runs checked: {len(ids)}. Faults: {len(findings)}.", "bad" if findings else "good"))
    return int(bool(findings))
