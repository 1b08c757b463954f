"""The invariant checker: do a log's events keep the promises, and do its indexes follow from them?

It is safe on a log that is in use.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plait.admin.promises import Promises
from plait.machine.checkpoint import pack_checkpoint, read_checkpoint
from plait.machine.fold import Fold
from plait.machine.rows import RunRow, StepRow, read_row
from plait.protocol.errors import UnreadableLog
from plait.protocol.names import UNDO, step_ref
from plait.protocol.values import unpack
from plait.store import reports
from plait.store.changes import step_columns
from plait.store.store import Store


class Finding(NamedTuple):
    run: str
    seq: int | None
    problem: str


async def examine_runs(store: Store, named: Sequence[str] = ()) -> tuple[int, list[Finding]]:
    """With none named, it takes the whole log. Returns also how many runs it has examined."""
    runs = named or [run async for run in reports.all_runs(store)]
    findings = [finding for run in runs for finding in await examine(store, run)]
    return len(runs), findings if named else findings + await _examine_shared(store)


async def examine_all(store: Store) -> list[Finding]:
    return (await examine_runs(store))[1]


async def examine(store: Store, run: str) -> list[Finding]:
    fold, promises, findings = Fold(run), Promises(), []
    try:
        stored = await reports.read_index(store, run)
        saved = (await store.checkpoints([run])).get(run)
        checkpoint = read_checkpoint(saved) if saved else None
        async for event in store.events(run):
            if event.seq > stored.last_event:
                break
            findings += [Finding(run, event.seq, each) for each in promises.broken_by(event)]
            fold.apply(event)
            at_checkpoint = checkpoint and checkpoint.run.seq == event.seq
            if checkpoint and at_checkpoint and not _same(checkpoint, fold):
                findings.append(Finding(run, event.seq, "its checkpoint differs from its events"))
        findings += [Finding(run, None, each) for each in _index_faults(fold, stored)]
    except UnreadableLog as error:
        findings.append(Finding(run, fold.run.seq + 1, str(error)))
    except (LookupError, AssertionError, TypeError) as error:
        findings.append(Finding(run, fold.run.seq, f"its events do not fold: {error!r}"))
    return findings


async def _examine_shared(store: Store) -> list[Finding]:
    """What belongs to no one run: rows without events, and the places that limits have given."""
    orphans, lanes = await reports.runs_without_events(store), await reports.lane_errors(store)
    findings = [Finding(run, None, "it has index rows but no event") for run in orphans]
    wrong = (f"the limit {key} is off by {count} places" for key, count in lanes.items())
    return findings + [Finding("", None, problem) for problem in wrong]


def _same(one: Fold, other: Fold) -> bool:
    return bool(unpack(pack_checkpoint(one)[32:]) == unpack(pack_checkpoint(other)[32:]))


def _index_faults(fold: Fold, stored: reports.RunIndex) -> Iterator[str]:
    run = fold.run
    if not stored.run:
        yield "it has events but no row"
        return
    *columns, wake, data = stored.run
    if read_row(RunRow, data) != run or columns != [run.graph, run.version, run.status, run.queue]:
        yield "its row differs from the one that its events give"
    if stored.marked != run.marked:
        yield "the index of marked runs differs from its events"
    if run.wake is not None and wake is None:
        yield "it needs a router, and no sweeper would find it"
    if stored.steps.keys() != fold.steps.keys():
        yield "its steps' rows are not those of the steps that its events leave open"
        return
    for id, (wake, *columns, data) in stored.steps.items():
        step = fold.steps[id]
        if read_row(StepRow, data) != step or columns != list(step_columns(step)[:-1]):
            yield f"the row of step {id} differs from the one that its events give"
        if step.wake is not None and wake is None:
            yield f"step {id} is due, and no sweeper would find it"
        child = stored.children.get(step_ref(run.id, id.removesuffix(UNDO)))
        if step.child and (child is None or (child.report != step.child and not child.away)):
            yield f"step {id} does not know the status of its child run"
    if run.status == "running" and not run.unrouted and not any(map(_moves, fold.steps.values())):
        yield "it is running, but has no command, claim, timer or child to move it on"


def _moves(step: StepRow) -> bool:
    return step.wake is not None or step.phase == "claimed" or step.child == "running"
