"""`replay`, `diff` and `blame`. They read a log or an exported file, and run no node."""

import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, redirect_stdout
from dataclasses import asdict
from typing import Annotated, Any

import typer

from plait.audit.against import Fit
from plait.audit.against import against as judge
from plait.audit.blame import blame as find_writes
from plait.audit.compare import compare
from plait.audit.records.source import LogSource, Source
from plait.audit.replay import Replay
from plait.audit.withholding import is_sensitive, withhold_comparison, withhold_difference
from plait.audit.wording import WIDTH
from plait.cli.apps import load_app
from plait.cli.findings import say_blame, say_comparison, say_verdicts
from plait.cli.options import Json, Labels, Where, argument, command, option, pairs
from plait.cli.reading import Full
from plait.cli.sources import RunOrFile, open_source, progress
from plait.cli.terminal import say, say_json
from plait.cli.trace import say_line, say_snapshot
from plait.client.session import session_of
from plait.graph.graph import programs_of
from plait.graph.program import Program
from plait.machine.snapshot import Snapshot, as_json, moment
from plait.protocol.errors import InvalidValue, PlaitError
from plait.protocol.events import Event
from plait.protocol.names import root_of

At = Annotated[int | None, typer.Option(metavar="SEQ", help="Stop after this event.")]
_MANY = "With --against and no run"
_POINT = "A run's id or an exported file. Add @SEQ for the moment after that event."


@command
async def replay(
    where: Where,
    run: str | None = argument("A run's id, or an exported file.", None, metavar="[RUN|FILE]"),
    at: At = None,
    against: str | None = option(
        "Replay against this code, and report the first edge or call that would differ.",
        metavar="APP",
    ),
    graph: str | None = option("Only runs of this graph.", rich_help_panel=_MANY),
    status: str | None = option(
        "Only runs with this status, such as completed.", rich_help_panel=_MANY
    ),
    label: Labels = None,
    limit: int | None = option("Only this many runs, newest first.", min=1, rich_help_panel=_MANY),
    full: Full = False,
    json: Json = False,
) -> int:
    """Print a run's events in order, and the state that they lead to. No node runs."""
    width = None if full else WIDTH
    filters = {"graph": graph, "status": status, "labels": pairs(label) or None, "limit": limit}
    if run is not None and any(value is not None for value in filters.values()):
        raise InvalidValue("--graph, --status, --label and --limit choose runs. Name no run.")
    if against is not None:
        if at is not None:
            raise InvalidValue("--against compares whole runs. Leave out --at.")
        return await _against(where, run, against, filters, width, json)
    if run is None:
        raise InvalidValue("Name a run or an exported file, or pass --against APP for all runs.")
    async with _watched(where, run, bar=json or not sys.stdout.isatty()) as source:
        walk = Replay(source, at=at)
        if not json:
            async for line in walk.lines(width):
                say_line(line, named=line.may_interleave)
        snapshot = await walk.snapshot()
    if json:
        say_json(as_json(snapshot))
    else:
        say()
        say_snapshot(snapshot, width)
    return 0


@command
async def diff(
    where: Where,
    a: str = argument(_POINT, metavar="A[@SEQ]"),
    b: str = argument(_POINT, metavar="B[@SEQ]"),
    full: Full = False,
    json: Json = False,
) -> None:
    """Compare the status, path and state of two runs, or of two points in one."""
    one, other = await _snapshot(where, a), await _snapshot(where, b)
    found = compare(one, other)
    if found.state and not full and await _sensitive(where, _point(a)[0], _point(b)[0]):
        found = withhold_comparison(one, other, found)
        _say_withheld()
    if not json:
        return say_comparison(one, other, found, None if full else WIDTH)
    sides = {
        name: {"run": each.id, "seq": each.seq, "status": each.status, "path": path}
        for name, each, path in zip("ab", (one, other), found.paths, strict=True)
    }
    changes = [{"field": each.field, **each.sides} for each in found.state or ()]
    state = None if found.state is None else changes
    say_json({**sides, "shared_steps": found.shared, "state": state})


@command
async def blame(
    where: Where,
    run: RunOrFile,
    field: str = argument("A field of the state.", metavar="FIELD"),
    at: At = None,
    full: Full = False,
    json: Json = False,
) -> None:
    """List the steps and people that set a field, and mark the changes that are still in it."""
    async with _watched(where, run) as source:
        found = await find_writes(source, field, at)
    if not json:
        return say_blame(found, None if full else WIDTH)
    report = asdict(found)
    for write in report["writes"]:
        write["time"] = moment(write["time"]).isoformat()
    say_json(report)


async def _against(
    where: Where, run: str | None, app: str, filters: dict[str, Any], width: int | None, json: bool
) -> int:
    loaded = load_app(app)
    programs, deps = programs_of(loaded.graphs), loaded.deps
    with redirect_stdout(sys.stderr):  # a condition may print
        if run is None:
            verdicts = await _judge_all(where, programs, deps, filters)
        else:
            async with _watched(where, run) as source:
                verdicts = await judge(source, programs, deps)
    withheld = False
    for verdict in verdicts if width else ():
        if verdict.difference and await _sensitive(where, run or verdict.run):
            verdict.difference, withheld = withhold_difference(verdict.difference), True
    if withheld:
        _say_withheld()
    if json:
        say_json([asdict(verdict) for verdict in verdicts])
    else:
        say_verdicts(verdicts, width)
    if all(verdict.skipped for verdict in verdicts):  # a check of nothing must not pass
        cause = verdicts[0].skipped if verdicts else "no run matches. `plait ls` lists the runs"
        raise PlaitError(f"Nothing was compared: {cause}.")
    return int(any(verdict.difference for verdict in verdicts))


async def _judge_all(
    where: Where, programs: list[Program], deps: Any, filters: dict[str, Any]
) -> list[Fit]:
    verdicts: dict[str, Fit] = {}
    async with where.client(reading=True) as client:
        runs = [each.id for each in await client.runs(**filters)]
        with progress("Comparing", len(runs)) as advance:
            # A child is compared with its parent, so parents go first.
            for done, run in enumerate(sorted(runs, key=lambda run: run != root_of(run))):
                if run not in verdicts:
                    source = LogSource(session_of(client).store, run)
                    verdicts |= {each.run: each for each in await judge(source, programs, deps)}
                advance(done + 1)
    return list(verdicts.values())


async def _sensitive(where: Where, *names: str) -> bool:
    for name in set(names):
        # A child may hold its parent's values.
        async with open_source(where, name if os.path.isfile(name) else root_of(name)) as source:
            if await is_sensitive(source):
                return True
    return False


def _say_withheld() -> None:
    say(("Values are withheld, as a field is sensitive. --full shows them.", "warn"), err=True)


def _point(point: str) -> tuple[str, int | None]:
    name, _, seq = point.rpartition("@")
    numbered = seq.isdecimal() and len(seq) < 20
    if not name or not (numbered or seq == "end") or os.path.isfile(point):
        return point, None
    return name, int(seq) if numbered else None


async def _snapshot(where: Where, point: str) -> Snapshot:
    name, at = _point(point)
    async with _watched(where, name) as source:
        return await Replay(source, at=at).snapshot()


@asynccontextmanager
async def _watched(where: Where, name: str, *, bar: bool = True) -> AsyncIterator[Source]:
    async with open_source(where, name) as source:
        if not bar:
            yield source
            return
        with progress("Replaying", await source.count()) as advance:
            yield _Counting(source, advance)


class _Counting:
    """A source that tells how many events it has given."""

    def __init__(self, source: Source, tell: Callable[[int], None]) -> None:
        self.run, self.runs = source.run, source.runs
        self.count, self.shape = source.count, source.shape
        self._source, self._tell, self._given = source, tell, 0

    async def events(self, run: str) -> AsyncIterator[Event]:
        async for event in self._source.events(run):
            self._given += 1
            if self._given % 500 == 0:
                self._tell(self._given)
            yield event
