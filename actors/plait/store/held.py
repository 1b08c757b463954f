"""Work that is held back from a crowded queue: measuring it, adding to it and taking from it."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, Final, NamedTuple

from plait.machine.rows import RunRow, StepRow, read_row
from plait.protocol.errors import UnreadableLog
from plait.protocol.messages import Command, Nudge
from plait.protocol.names import role_of, split_ref
from plait.protocol.shares import DEFAULT_PRIORITY, Turns, line_of, priority_of, queue_of
from plait.store.database import Each, Query, Transaction
from plait.store.fold_cache import LATEST
from plait.store.store import Store

_EVER: Final = 1e18


class Load(NamedTuple):
    """The work that is due in one queue. The counts stop at a limit."""

    sent: int
    held: int
    first: str | None  # of its lines
    last: str | None


class Released(NamedTuple):
    run: str
    seq: int  # how far to read its log, so that its message is not taken for one that was resent
    step: StepRow | None

    @property
    def message(self) -> Command | Nudge:
        return self.step.command(self.run, self.seq) if self.step else Nudge(self.run, self.seq)


async def measure(store: Store, queue: str, limit: int) -> Load:
    [found] = await store.database.fetch(f"measure_{_table(queue)}", queue, limit)
    return Load(*found)


async def hold_due(store: Store, queue: str, limit: int) -> int:
    """Move the timers whose time has come to their lines. Returns how many there were."""
    table, now = _table(queue), store.now()

    def hold() -> Transaction[int]:
        due = yield Query(f"lock_due_{table}", [queue, now, limit])
        runs = yield from _read_runs({run for _, run in due})
        lines = {id: line_of(queue, run.priority, run.tenant) for id, run in runs.items()}
        otherwise = line_of(queue, DEFAULT_PRIORITY)
        yield Each(f"hold_{table}", [(ref, lines.get(run, otherwise)) for ref, run in due])
        return len(due)

    return await store.database.transact(hold)


async def release(store: Store, load: Load, turns: Turns, count: int) -> list[Released]:
    """Mark as sent up to `count` of what is held back, by turns."""
    if load.first is None or load.last is None:
        return []
    first, last = load.first, load.last
    return await store.database.transact(lambda: _release(first, last, turns, count))


def _release(first: str, last: str, turns: Turns, count: int) -> Transaction[list[Released]]:
    queue, lines = queue_of(first), {priority_of(first): [first]}
    for priority in range(priority_of(first), priority_of(last) + 1) if first != last else ():
        lines[priority] = yield from _next_lines(queue, priority, turns.last.get(priority), count)
    rows: list[Sequence[Any]] = []
    while dealt := turns.deal(lines, count - len(rows)):
        taken = {}
        for line, wanted in Counter(dealt).items():
            found = yield Query(f"send_{_table(queue)}", [line, False, _EVER, wanted])
            taken[line] = list(found)
            if len(found) < wanted:
                lines[priority_of(line)].remove(line)
        rows += [taken[line].pop(0) for line in dealt if taken[line]]
    if _table(queue) == "runs":
        runs = yield from _read_runs([id for (id,) in rows])
        return [Released(id, runs[id].seq if id in runs else LATEST, None) for (id,) in rows]
    released = []
    for ref, data in rows:
        with suppress(UnreadableLog):  # the sweeper tells of it, when it sends it again
            step = read_row(StepRow, data)
            released.append(Released(split_ref(ref)[0], step.changed, step))
    return released


def _next_lines(queue: str, priority: int, last: str | None, count: int) -> Transaction[list[str]]:
    """Those of one priority that come after `last`, and then those from the beginning."""
    query, begin = f"lines_of_{_table(queue)}", line_of(queue, priority)
    after = f"{last} " if last else begin  # no printable name sorts between the two
    found = [*(yield Query(query, [after, line_of(queue, priority + 1), count]))]
    if last and len(found) < count:
        found += yield Query(query, [begin, after, count - len(found)])
    return [line for (line,) in found]


def _read_runs(ids: Collection[str]) -> Transaction[dict[str, RunRow]]:
    """A damaged row is left out, so that it holds up no other run."""
    runs = {}
    for (data,) in (yield Query("read_runs", [sorted(ids)])):
        with suppress(UnreadableLog):
            run = read_row(RunRow, data)
            runs[run.id] = run
    return runs


def _table(queue: str) -> str:
    return "runs" if role_of(queue) == "router" else "steps"
