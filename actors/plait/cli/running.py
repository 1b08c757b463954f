"""`run`, `start` and `worker`."""

import asyncio
import logging
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, redirect_stdout, suppress
from datetime import datetime
from typing import Annotated, Any

import typer

from plait import diagnostics
from plait.apps import LoadedApp
from plait.cli.apps import load_app
from plait.cli.json_input import read_json
from plait.cli.live import Stalled, show_live
from plait.cli.options import (
    App,
    By,
    Files,
    Input,
    Json,
    Labels,
    Priority,
    Reason,
    Tenant,
    WaitForServers,
    Where,
    argument,
    command,
    option,
    pairs,
    switch,
    who,
)
from plait.cli.startup import enter_when_up
from plait.cli.stopping import serve_until_stopped, stop_signal, until_stopped
from plait.cli.stories import say_failed_maps
from plait.cli.terminal import complain, say, say_json
from plait.cli.trace import say_next, say_snapshot
from plait.cli.tracebacks import cause_of, post_mortem, say_tracebacks, standing
from plait.client import Run
from plait.client.files import check_paths, with_files
from plait.client.session import require_tenant, session_of
from plait.graph.graph import programs_of
from plait.health import Health
from plait.machine.snapshot import as_json
from plait.protocol.errors import Conflict, InvalidSetting, UnknownRun
from plait.protocol.names import check_run_id, check_tenant
from plait.protocol.shares import DEFAULT_PRIORITY, check_priority
from plait.runtime import CONCURRENCY, DRAIN, Runtime, assignment_of

Id = Annotated[str | None, typer.Option("--id", help="The run's id. Default: a new one.")]
Concurrency = Annotated[int, typer.Option(help="How many steps to run at once, for each queue.")]
Lease = Annotated[
    str | None,
    typer.Option(
        help="How long a worker may be silent before others take over its steps (PLAIT_LEASE; 10s)."
    ),
]
SigningKey = Annotated[
    str | None,
    typer.Option(
        metavar="NAME.pem",
        help="The private key with which to sign runs' logs (PLAIT_SIGNING_KEY).",
    ),
]
Deadline = Annotated[str | None, typer.Option(help="Fail the run if it lasts longer, such as 3d.")]
Breaks = Annotated[
    list[str] | None, typer.Option("--break", metavar="NODE", help="Pause before this node.")
]

EXIT_CODES = {"failed": 1, "cancelled": 1, "in_doubt": 3}
INTERRUPTED = 130


@command
async def run(
    where: Where,
    app: App,
    input: Input = None,
    file: Files = None,
    id: Id = None,
    tenant: Tenant = None,
    priority: Priority = DEFAULT_PRIORITY,
    label: Labels = None,
    by: By = None,
    reason: Reason = None,
    deadline: Deadline = None,
    breaks: Breaks = None,
    wait: bool = switch("--wait", "Keep running while the run waits, and exit only when it ends."),
    concurrency: Concurrency = CONCURRENCY,
    lease: Lease = None,
    signing_key: SigningKey = None,
    pdb: bool = switch("--pdb", "Open the debugger at the exception that stops the run."),
    json: Json = False,
) -> int:
    """Run a graph in this process until it ends or needs someone. An existing --id carries on."""
    max_value = where.settings.max_value
    given = None if input is None else read_json(input, "--input", max_value)
    check_paths(given, paths := file or ())
    options: dict[str, Any] = {"id": id, "tenant": check_tenant(tenant), "labels": pairs(label)}
    options.update(by=who(by), reason=reason, deadline=deadline, breakpoints=breaks or ())
    options.update(priority=check_priority(priority))
    loaded = load_app(app)
    if id is not None:
        check_run_id(id)
    # Before a log file is made, unless files have to be saved in it first.
    if not paths and (input is not None or id is None or where.missing_file):
        programs_of([loaded.main])[0].schema.first(given, max_value)
    settings = {**where.arguments, "lease": lease, "signing_key": signing_key}
    runtime = Runtime(*loaded.graphs, **settings, concurrency=concurrency, deps=loaded.deps)
    with (
        _explaining_a_stall(pdb=pdb, err=json),
        diagnostics.without_tracebacks(),
        stop_signal() as stop,
        redirect_stdout(sys.stderr if json else sys.stdout),
    ):
        async with runtime:
            causes = session_of(runtime).connection.causes
            seen = await _known(runtime, loaded, id, tenant)
            if id is not None and seen and input is None:
                handle = runtime.run(id)
            else:
                given = await with_files(runtime, given, paths)
                handle = await runtime.start(loaded.main, given, **options)
            say((f"Run {handle.id}", "title"), " carries on" * bool(seen), err=True)
            await until_stopped(show_live(runtime, handle, seen, to_the_end=wait), stop)
            if signs := bool(session_of(runtime).connection.signer):
                await until_stopped(_sealed(runtime, handle.id), stop)
        if signs and not stop.is_set():  # a step can end after its run has, and so after the seal
            async with Runtime(*loaded.graphs, **settings, roles=["router"]) as router:
                await until_stopped(_sealed(router, handle.id), stop)
    # Only now, since steps that were under way have had their time to finish.
    async with where.client(reading=True) as client:
        snapshot = await client.run(handle.id).snapshot()
        if json:
            say_json(as_json(snapshot))
        else:
            say(err=True)
            say_snapshot(snapshot)
            await say_failed_maps(session_of(client).connection, handle.id)
            say_tracebacks(standing(snapshot))
        await say_next(client, where, snapshot, app, err=json)
    if pdb and (snapshot.error or snapshot.stalled or snapshot.doubts):
        post_mortem(cause_of(snapshot, causes), err=json)
    if snapshot.status == "running" and stop.is_set():
        return INTERRUPTED
    return EXIT_CODES.get(snapshot.status, 0)


@contextmanager
def _explaining_a_stall(*, pdb: bool, err: bool) -> Iterator[None]:
    try:
        yield
    except Stalled as stall:
        complain(str(stall))
        say_tracebacks({stall.traceback: ["the stall"]} if stall.traceback else {}, err=err)
        if pdb:
            post_mortem(stall.__cause__, err=err)
        raise typer.Exit(2) from None


async def _sealed(runtime: Runtime, id: str) -> None:
    """Wait for the seal, unless the run has gone on."""
    session = session_of(runtime)
    while (row := await session.row(id)).status != "running" and not session.at_rest(row):
        await asyncio.sleep(0.02)


async def _known(runtime: Runtime, app: LoadedApp, id: str | None, tenant: str | None) -> int:
    """How many events the run has already. It must be a run that this code can carry on."""
    try:
        row = await session_of(runtime).row(id or "")
    except UnknownRun:
        return 0
    if tenant is not None:
        require_tenant(row, tenant)
    if not row.end and session_of(runtime).program(row) is None:
        has = ", ".join(f"{graph.name!r} version {graph.version!r}" for graph in app.graphs)
        raise Conflict(
            f"Run {id!r} is of {row.graph!r} version {row.version!r}, and {app.spec} has {has}. "
            "Carry it on with the code of its own version."
        )
    return row.seq


@command
async def start(
    where: Where,
    graph: str = argument("The graph's name.", metavar="GRAPH"),
    input: Input = None,
    file: Files = None,
    id: Id = None,
    tenant: Tenant = None,
    priority: Priority = DEFAULT_PRIORITY,
    label: Labels = None,
    version: str | None = option("The graph's version. Default: the newest that a worker serves."),
    delay: str | None = option(
        "Begin after a delay such as 2h, or at a time such as 2030-01-31T09:00+01:00."
    ),
    deadline: Deadline = None,
    breaks: Breaks = None,
    signal: str | None = option(
        "Also send this signal to a mailbox, even if the run already exists.",
        metavar="MAILBOX=JSON",
    ),
    signal_id: str | None = option("An id for the signal. A repeat with the same id is ignored."),
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Start a run for the workers to take up, and print its id."""
    if graph.endswith(".py"):
        raise InvalidSetting("`plait start` takes a graph's name. For a file, use `plait run`.")
    given = None if input is None else read_json(input, "--input", where.settings.max_value)
    options: dict[str, Any] = {"id": id, "tenant": tenant, "labels": pairs(label), "by": who(by)}
    options.update(version=version, reason=reason, delay=_delay(delay), deadline=deadline)
    options.update(breakpoints=breaks or (), priority=check_priority(priority))
    sent = {
        name: read_json(value, "--signal", where.settings.max_value)
        for name, value in pairs([signal] if signal else None, "--signal").items()
    }
    check_paths([given, sent], file or ())
    async with where.client() as client:
        given, sent = await with_files(client, [given, sent], file or ())
        for each in sent.items():
            options.update(signal=each, signal_id=signal_id)
        run: Run[Any] = await client.start(graph, given, **options)
        if json:
            say_json(as_json(await run.snapshot()))
        else:
            say(run.id)


def _delay(text: str | None) -> datetime | str | None:
    with suppress(ValueError):
        if text and "-" in text[1:]:
            return datetime.fromisoformat(text)
    return text


@command
async def worker(
    where: Where,
    apps: list[str] = argument(
        "Your code: one or more files or modules. Add :name to pick one graph or agent.",
        metavar="APP…",
    ),
    role: list[str] | None = option(
        "Take only this kind of work: router, model, tool, wait, retrieve or compute. Default: all."
    ),
    pool: list[str] | None = option(
        "Take only the steps of this pool, such as `default`. Default: all."
    ),
    concurrency: Concurrency = CONCURRENCY,
    lease: Lease = None,
    signing_key: SigningKey = None,
    drain: str = option(
        "How long steps that are under way have to finish after SIGTERM.", default=f"{DRAIN:g}s"
    ),
    http: str | None = option(
        "Serve /healthz, /readyz and /metrics. A port alone means 127.0.0.1.",
        metavar="HOST:PORT",
        envvar="PLAIT_HTTP",
    ),
    wait_for_servers: WaitForServers = True,
    fence: bool = option(
        "End this process if it is frozen for longer than its lease.", default=True
    ),
    uvloop: bool = option("Use uvloop, which is a faster event loop.", default=True),
    quiet: bool = switch("--quiet", "Log only what goes wrong."),
    json: bool = switch("--json", "Write log lines as JSON, even to a terminal."),
) -> None:
    """Take up these graphs' runs and run their steps, until SIGTERM or Ctrl-C."""
    diagnostics.configure(logging.WARNING if quiet else logging.INFO, json=json or None)
    loaded = [load_app(app) for app in apps]
    graphs = [graph for app in loaded for graph in app.graphs]
    deps = {id(app.deps): app.deps for app in loaded if app.deps is not None}
    if len(deps) > 1:
        raise InvalidSetting("A worker has one `deps`, and these apps differ. Start one for each.")
    runtime = Runtime(
        *graphs,
        **where.arguments,
        roles=role or None,
        pools=pool or None,
        concurrency=concurrency,
        lease=lease,
        signing_key=signing_key,
        drain=drain,
        fence=fence,
        deps=next(iter(deps.values()), None),
    )
    log, starting = diagnostics.logger(), Health()
    with stop_signal() as stop:
        async with AsyncExitStack() as stack:
            if http:
                from plait.cli.probes import serve_probes

                await stack.enter_async_context(serve_probes(http, runtime, stop, starting))
            if await enter_when_up(stack, runtime, stop, wait=wait_for_servers, starting=starting):
                queues = list(assignment_of(runtime).queues)
                log.info("ready", worker=session_of(runtime).store.actor, queues=queues)
                if not queues:
                    log.warning("these graphs have no node for these roles and pools")
                await serve_until_stopped(session_of(runtime).connection.health, stop)
                log.info("draining")
    log.info("stopped")
