"""Folded runs, in a bounded cache that is backed by checkpoints."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from plait.core.changes import News
from plait.core.checkpoint import pack_checkpoint, read_checkpoint
from plait.core.errors import UnknownRun, UnreadableLog
from plait.core.events import MISSHAPEN, Event, misshapen, read_event
from plait.core.fold import Fold
from plait.core.messages import Command, View
from plait.core.rows import ENDS, StepRow, is_sound
from plait.log.log import PAGE, Log

MAX_RUNS: Final = 4096
MAX_RESTING: Final = 64  # runs that are parked or have ended
JUST_RESTED: Final = 0.5
MAX_BYTES: Final = 96 << 20
MAX_IDLE: Final = 30.0
CHECKPOINT_BYTES: Final = 256 << 10
LATEST: Final = 0


@dataclass(slots=True)
class _Entry:
    fold: Fold
    saved: int = 0  # the size of its checkpoint
    unsaved: int = 0  # the bytes of events since
    used: float = 0.0


class History:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._entries: dict[str, _Entry] = {}  # the least recently used first
        self._resting: dict[str, float] = {}  # since when
        self._bytes = 0
        self._reading = asyncio.Lock()

    def on_commit(self, news: News) -> None:
        """What this process appends, it need not read back."""
        for event in news.events:
            if event.seq == 1:  # the id of a run that was pruned can be used again
                self.forget(event.run)
            entry = self._entries.get(event.run)
            if entry and event.seq == entry.fold.run.seq + 1:
                try:
                    self._apply(entry, event)
                except UnreadableLog:  # whoever next reads this run is told
                    self.forget(event.run)
        for run in news.runs:
            if run.id in self._entries:
                self._classify(self._entries[run.id].fold)

    def peek(self, run: str, seq: int) -> Fold | None:
        entry = self._entries.get(run)
        return entry.fold if entry and seq != LATEST and entry.fold.run.seq >= seq else None

    def use(self, run: str, seq: int) -> Fold | None:
        """As `peek`, and it stays cached for longer."""
        if fold := self.peek(run, seq):
            entry = self._entries[run] = self._entries.pop(run)
            entry.used = self._log.now()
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
                    found |= await self._read(list(behind))
        return found

    async def view(self, command: Command) -> View | None:
        """What the command's step sees, or None if that turn of it is past."""
        fold = await self.fold(command.run, command.seq)
        step = fold.steps.get(command.step)
        if step is None or step.turn != command.turn:
            return None
        if view := fold.view(step):
            return view
        async with self._reading:
            await self._read([command.run], from_start=True)
        return await self.view(command._replace(seq=fold.run.seq))

    async def checkpoint(self, fold: Fold) -> None:
        """Save one if the events since the last outweigh it, which keeps the total cost linear."""
        if self.needs_checkpoint(fold):
            entry, data = self._entries[fold.run.id], pack_checkpoint(fold)
            self._bytes += len(data) - entry.saved - entry.unsaved
            entry.saved, entry.unsaved = len(data), 0
            await self._log.save_checkpoint(fold.run.id, fold.run.seq, data)

    def needs_checkpoint(self, fold: Fold) -> bool:
        entry = self._entries.get(fold.run.id)
        if entry is None or entry.fold is not fold or entry.unsaved < CHECKPOINT_BYTES:
            return False
        return entry.unsaved > 2 * entry.saved and fold.run.seq > 4 * PAGE and not fold.run.end

    def forget_idle(self) -> None:
        self._trim_resting()
        before = self._log.now() - MAX_IDLE
        while self._entries and next(iter(self._entries.values())).used < before:
            self.forget(next(iter(self._entries)))

    def forget(self, run: str) -> None:
        self._resting.pop(run, None)
        if entry := self._entries.pop(run, None):
            self._bytes -= entry.saved + entry.unsaved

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
        self, runs: list[str], *, from_start: bool = False
    ) -> dict[str, Fold | Exception]:
        entries = {run: self._entries[run] for run in runs if run in self._entries}
        # One that had ended may have been pruned since, and its id given to another.
        entries = {
            r: e for r, e in entries.items() if not from_start and e.fold.run.status not in ENDS
        }
        cold = {run: _Entry(Fold(run)) for run in runs if run not in entries}
        entries |= cold
        found: dict[str, Fold | Exception] = {}
        last: dict[str, Event] = {}
        touched: dict[str, dict[str, StepRow]] = defaultdict(dict)
        while runs:
            after = {run: entries[run].fold.run.seq for run in runs}
            for run, seq, envelope, payload in await self._log.tails(after):
                if run not in found and seq > entries[run].fold.run.seq:
                    try:
                        last[run] = read_event(run, seq, envelope, payload)
                        self._apply(entries[run], last[run])
                        touched[run] |= entries[run].fold.rows.touched
                    except UnreadableLog as error:
                        found[run] = error
            for run, steps in touched.items():
                if not (is_sound(entries[run].fold.run) and all(map(is_sound, steps.values()))):
                    found.setdefault(run, misshapen(last[run]))
            touched.clear()
            runs = [
                r for r in runs if r not in found and entries[r].fold.run.seq >= after[r] + PAGE
            ]
            if not from_start and (long := [run for run in runs if cold.pop(run, None)]):
                for run, data in (await self._log.checkpoints(long)).items():
                    if (fold := read_checkpoint(data)) and fold.run.id == run:
                        entries[run] = _Entry(fold, saved=len(data))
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

    def _apply(self, entry: _Entry, event: Event) -> None:
        """An event can be well chained and yet hold anything, which must spoil no other run."""
        try:
            entry.fold.apply(event)
        except MISSHAPEN as error:
            raise misshapen(event) from error
        size = len(event.envelope_bytes) + len(event.payload_bytes)
        entry.unsaved += size
        if self._entries.get(event.run) is entry:
            self._bytes += size

    def _keep(self, entry: _Entry) -> None:
        while self._entries and (len(self._entries) >= MAX_RUNS or self._bytes > MAX_BYTES):
            self.forget(next(iter(self._entries)))
        self._entries[entry.fold.run.id], entry.used = entry, self._log.now()
        self._bytes += entry.saved + entry.unsaved
        self._classify(entry.fold)

    def _classify(self, fold: Fold) -> None:
        self._resting.pop(fold.run.id, None)
        if fold.run.status != "running":
            self._resting[fold.run.id] = self._log.now()
            self._trim_resting()

    def _trim_resting(self) -> None:
        """Not at once: whoever waits for a run that has just come to rest is about to read it."""
        before = self._log.now() - JUST_RESTED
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
