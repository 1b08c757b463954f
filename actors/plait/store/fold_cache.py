"""Folded runs, in a bounded cache that is backed by checkpoints."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final
from weakref import WeakSet

from plait.hooks import Changes
from plait.machine.checkpoint import pack_checkpoint, read_checkpoint
from plait.machine.fold import Fold
from plait.machine.rows import ENDS
from plait.protocol.errors import UnknownRun, UnreadableLog
from plait.protocol.events import MISSHAPEN, Event, misshapen, read_event
from plait.protocol.messages import Command, View
from plait.store.store import PAGE, Checkpoint, Store
from plait.store.weight import shed, weigh

MAX_RUNS: Final = 4096
MIN_RUNS: Final = 4  # are kept whatever they weigh, or a large one would be read for every step
MAX_RESTING: Final = 64  # runs that are parked or have ended
JUST_RESTED: Final = 0.5
MAX_BYTES: Final = 96 << 20
MAX_IDLE: Final = 30.0
LATEST: Final = 0

_LIGHT: Final = 16 << 10  # a fold with no more bytes of events is not worth weighing
_YOUNG: Final = 16  # a run with no more events is not worth a checkpoint, or looking for one
# A run that stays cached gets a checkpoint after this many events, or bytes of them.
_LONG_TAIL: Final = 4 * PAGE
_HEAVY_TAIL: Final = 4 << 20
# One that had to be loaded gets it much sooner, since it may well be loaded for its next step too.
_COSTLY_LOAD: Final = 128 << 10
_EVENT_COST: Final = 4 << 10  # folding an event takes about as long as reading this many bytes


@dataclass(slots=True)
class _Entry:
    fold: Fold
    held: int = 0  # its bytes when it was last weighed
    unweighed: int = 0  # the bytes of events since
    saved: int = 0  # the size of its checkpoint
    saved_seq: int = 0
    unsaved: int = 0  # the bytes of events since
    used: float = 0.0

    @property
    def weight(self) -> int:
        return self.held + self.unweighed

    @property
    def tail(self) -> int:
        return self.fold.run.seq - self.saved_seq

    def apply(self, event: Event) -> None:
        """It is weighed again once its events outweigh it, which keeps the total cost linear."""
        self.fold.apply(event)
        size = len(event.envelope_bytes) + len(event.payload_bytes)
        self.unsaved += size
        self.unweighed += size
        if self.unweighed > max(self.held, _LIGHT):
            shed(self.fold)
            self.held, self.unweighed = weigh(self.fold), 0

    @property
    def has_long_tail(self) -> bool:
        """Likewise, a checkpoint waits until the events since the last outweigh it."""
        # A state that only grows is as quick to read from its events.
        heavy = self.tail > _YOUNG and self.unsaved > max(_HEAVY_TAIL, 3 * self.held)
        return (heavy or self.tail > _LONG_TAIL) and self.unsaved > 2 * self.saved

    @property
    def is_costly_to_load(self) -> bool:
        cost = self.unsaved + self.tail * _EVENT_COST
        return self.fold.run.seq > _YOUNG and cost > max(_COSTLY_LOAD, self.saved // 4)


class FoldCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._entries: dict[str, _Entry] = {}  # the least recently used first
        self._resting: dict[str, float] = {}  # since when
        self._bytes = 0
        self._reading = asyncio.Lock()
        self._costly = WeakSet[Fold]()  # not in the entries: one read can push out its own folds
        self._unwritten: dict[str, Checkpoint] = {}
        self._writing = asyncio.Lock()

    def on_commit(self, changes: Changes) -> None:
        """What this process appends, it need not read back."""
        self.extend(changes.events)
        for run in changes.runs:
            if run.id in self._entries:
                self._classify(self._entries[run.id].fold)
        self._trim()

    def extend(self, events: Iterable[Event]) -> None:
        """With events that are in the log."""
        for event in events:
            if event.seq == 1:  # the id of a run that was pruned can be used again
                self.forget(event.run)
            entry = self._entries.get(event.run)
            if entry and event.seq == entry.fold.run.seq + 1:
                try:
                    self._apply(entry, event)
                except UnreadableLog:  # whoever next reads this run is told
                    self.forget(event.run)

    def peek(self, run: str, seq: int) -> Fold | None:
        entry = self._entries.get(run)
        return entry.fold if entry and seq != LATEST and entry.fold.run.seq >= seq else None

    def use(self, run: str, seq: int) -> Fold | None:
        """As `peek`, and it stays cached for longer."""
        if fold := self.peek(run, seq):
            entry = self._entries[run] = self._entries.pop(run)
            entry.used = self._store.now()
        return fold

    async def fold(self, run: str, seq: int = LATEST) -> Fold:
        found = (await self.folds({run: seq}))[run]
        if isinstance(found, Exception):
            raise found
        return found

    async def folds(self, wanted: Mapping[str, int]) -> dict[str, Fold | Exception]:
        """Each run, folded at least as far as its number, or else why it cannot be."""
        found: dict[str, Fold | Exception] = {}
        if behind := self._take_cached(wanted, found):
            async with self._reading:
                if behind := self._take_cached(behind, found):
                    found |= await self._read(behind)
        return found

    async def view(self, command: Command) -> View | None:
        """What the command's step sees, or None if that turn of it is past."""
        fold = await self.fold(command.run, command.seq)
        step = fold.steps.get(command.step)
        if step is None or step.turn != command.turn:
            return None
        if view := fold.view(step):
            if fold in self._costly:  # a worker's cache can overflow while the routers' do not
                await self.checkpoint(fold)
            return view
        await self.refold(command.run)
        return await self.view(command._replace(seq=fold.run.seq))

    async def refold(self, run: str) -> Fold | Exception:
        """From its first event, for what a checkpoint leaves out."""
        async with self._reading:
            return (await self._read({run: LATEST}, from_start=True))[run]

    async def checkpoint(self, fold: Fold) -> None:
        """Save one if it is needed. Those made during one commit go into the next, together."""
        if not self.needs_checkpoint(fold):
            return
        run, data = fold.run, pack_checkpoint(fold)
        self._costly.discard(fold)
        if (entry := self._entries.get(run.id)) and entry.fold is fold:
            entry.saved, entry.saved_seq, entry.unsaved = len(data), run.seq, 0
        self._unwritten[run.id] = Checkpoint(run.id, run.nonce, run.seq, data)
        async with self._writing:
            checkpoints, self._unwritten = self._unwritten, {}
            if checkpoints:
                await self._store.save_checkpoints(checkpoints.values())

    def needs_checkpoint(self, fold: Fold) -> bool:
        if fold.run.end:
            return False
        entry = self._entries.get(fold.run.id)
        return fold in self._costly or bool(entry and entry.fold is fold and entry.has_long_tail)

    def forget_idle(self) -> None:
        self._trim_resting()
        before = self._store.now() - MAX_IDLE
        while self._entries and next(iter(self._entries.values())).used < before:
            self.forget(next(iter(self._entries)))

    def forget(self, run: str) -> None:
        self._resting.pop(run, None)
        if entry := self._entries.pop(run, None):
            self._bytes -= entry.weight

    def _take_cached(
        self, wanted: Mapping[str, int], found: dict[str, Fold | Exception]
    ) -> dict[str, int]:
        behind = {}
        for run, seq in wanted.items():
            if fold := self.use(run, seq):
                found[run] = fold
            else:
                behind[run] = seq
        return behind

    async def _read(
        self, wanted: Mapping[str, int], *, from_start: bool = False
    ) -> dict[str, Fold | Exception]:
        entries = {run: self._entries[run] for run in wanted if run in self._entries}
        # One that had ended may have been pruned since, and its id given to another.
        entries = {
            r: e for r, e in entries.items() if not from_start and e.fold.run.status not in ENDS
        }
        cold = [run for run in wanted if run not in entries]
        entries |= {run: _Entry(Fold(run)) for run in cold}
        found: dict[str, Fold | Exception] = {}
        last: dict[str, Event] = {}
        if not from_start:
            # An old message understates its run's length, so the young get a short page at first.
            young = {run: entries[run] for run in cold if LATEST < wanted[run] <= _YOUNG}
            done = young.keys() - await self._read_page(young, found, last, 2 * _YOUNG)
            entries |= await self._checkpoints([run for run in cold if run not in done])
            wanted = {run: seq for run, seq in wanted.items() if run not in done}
        runs = [run for run in wanted if run not in found]
        while runs:
            runs = await self._read_page({run: entries[run] for run in runs}, found, last, PAGE)
        if not from_start:
            self._costly.update(entries[run].fold for run in cold if entries[run].is_costly_to_load)
        for run, entry in entries.items():
            self.forget(run)
            if not entry.fold.run.seq:
                found.setdefault(run, unknown_run(run))
            if entry.fold.incomplete and not entry.fold.run.erased:
                found.setdefault(run, _stripped(run))
            if run in last and run not in found and (flaw := _state_flaw(entry.fold, last[run])):
                found[run] = flaw
            if found.setdefault(run, entry.fold) is entry.fold:
                self._keep(entry)
        return found

    async def _read_page(
        self,
        entries: Mapping[str, _Entry],
        found: dict[str, Fold | Exception],
        last: dict[str, Event],
        limit: int,
    ) -> list[str]:
        """Returns the runs that may have more. Errors go into `found`."""
        if not entries:
            return []
        after = {run: entry.fold.run.seq for run, entry in entries.items()}
        records, full = await self._store.pages(after, limit)
        for run, seq, envelope, payload in records:
            if run not in found and seq > entries[run].fold.run.seq:
                try:
                    last[run] = read_event(run, seq, envelope, payload)
                    self._apply(entries[run], last[run])
                except UnreadableLog as error:
                    found[run] = error
        return [run for run in entries if run in full and run not in found]

    async def _checkpoints(self, runs: list[str]) -> dict[str, _Entry]:
        entries = {}
        for run, data in (await self._store.checkpoints(runs) if runs else {}).items():
            if (fold := read_checkpoint(data)) and fold.run.id == run:
                entries[run] = _Entry(fold, held=len(data), saved=len(data), saved_seq=fold.run.seq)
        return entries

    def _apply(self, entry: _Entry, event: Event) -> None:
        """An event can be well chained and yet hold anything, which must spoil no other run."""
        before = entry.weight
        try:
            entry.apply(event)
        except MISSHAPEN as error:
            raise misshapen(event) from error
        finally:
            if self._entries.get(event.run) is entry:
                self._bytes += entry.weight - before

    def _keep(self, entry: _Entry) -> None:
        self._entries[entry.fold.run.id], entry.used = entry, self._store.now()
        self._bytes += entry.weight
        self._classify(entry.fold)
        self._trim()

    def _trim(self) -> None:
        entries = self._entries
        while len(entries) > (MIN_RUNS if self._bytes > MAX_BYTES else MAX_RUNS):
            self.forget(next(iter(entries)))

    def _classify(self, fold: Fold) -> None:
        self._resting.pop(fold.run.id, None)
        if fold.run.status != "running":
            self._resting[fold.run.id] = self._store.now()
            self._trim_resting()

    def _trim_resting(self) -> None:
        """Not at once: whoever waits for a run that has just come to rest is about to read it."""
        before = self._store.now() - JUST_RESTED
        while len(self._resting) > MAX_RESTING and next(iter(self._resting.values())) < before:
            self.forget(next(iter(self._resting)))


def _state_flaw(fold: Fold, last: Event) -> UnreadableLog | None:
    """Patches are applied only when the state is read, so read it."""
    try:
        _ = fold.state
    except UnreadableLog as error:
        return error
    except MISSHAPEN:
        return misshapen(last)
    return None


def _stripped(run: str) -> UnreadableLog:
    return UnreadableLog(
        f"A payload of run {run!r} is missing, and no erasure is logged. "
        "Restore the log from a backup."
    )


def unknown_run(run: str) -> UnknownRun:
    return UnknownRun(
        f"There is no run {run!r} in this log. `plait ls` lists the runs; "
        "check PLAIT_LOG and PLAIT_NAMESPACE too."
    )
