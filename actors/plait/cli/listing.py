"""`ls`. It does without the client, whose imports would take most of its time."""

from dataclasses import replace

from plait.audit.wording import time_text
from plait.cli.options import Json, Labels, Where, command, option, pairs
from plait.cli.terminal import STATUS_TONES, Part, say, say_json, say_table
from plait.dispatch.connection import Connection
from plait.machine.snapshot import RunInfo, as_json
from plait.protocol.shares import DEFAULT_PRIORITY
from plait.store.listing import check_filter, list_runs


@command
async def ls(
    where: Where,
    status: str | None = option("Only runs with this status, such as waiting or in_doubt."),
    graph: str | None = option("Only runs of this graph."),
    tenant: str | None = option("Only runs of this tenant."),
    label: Labels = None,
    limit: int | None = option("At most this many. Default: 50, or all with --json.", min=1),
    json: Json = False,
) -> None:
    """List runs, newest first."""
    runs: list[RunInfo] = []
    limit = limit or (None if json else 50)
    wanted = check_filter(status, graph, tenant, pairs(label))
    if not where.missing_file:
        connection = Connection.of(replace(where.settings, broker=None, signing_key=None))
        await connection.open()
        try:
            runs = await list_runs(connection.store, wanted, limit)
        finally:
            await connection.close()
    if json:
        return say_json(as_json(runs))
    if not runs:
        return say("No runs.")
    tenants = any(run.tenant for run in runs)
    priorities = any(run.priority != DEFAULT_PRIORITY for run in runs)
    rows: list[list[Part]] = [
        [
            run.id,
            *[run.tenant or ""] * tenants,
            *[str(run.priority)] * priorities,
            run.graph,
            run.version,
            (run.status, STATUS_TONES[run.status]),
            time_text(run.updated.timestamp()),
        ]
        for run in runs
    ]
    whose = [*["TENANT"] * tenants, *["PRIORITY"] * priorities]
    say_table(["RUN", *whose, "GRAPH", "VERSION", "STATUS", "LAST EVENT"], rows)
    if len(runs) == limit:
        say((f"These are the newest {limit}. --limit shows more.", "quiet"), err=True)
