"""Notes of the routing code that is about to run. One that outlives its process names a suspect."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from plait.protocol.errors import Unavailable
from plait.store.database import Each, Query, T, Transaction
from plait.store.store import Store


class TrialNote(NamedTuple):
    tries: int = 0  # of the code alone in its process
    code: str = ""  # the function that was about to run at the last of them


@dataclass
class _Round:
    opening: set[str] = field(default_factory=set)
    closing: set[str] = field(default_factory=set)
    found: dict[str, TrialNote] | None = None

    def transaction(self) -> Transaction[dict[str, TrialNote]]:
        yield Query("delete_trials", [sorted(self.closing)])
        found = yield Query("read_trials", [sorted(self.opening)])
        yield Each("open_trial", [(ref,) for ref in sorted(self.opening)])
        return {ref: TrialNote(tries, code) for ref, tries, code in found}


class Trials:
    """Whatever is asked for during one transaction makes up the next."""

    def __init__(self, store: Store) -> None:
        self._store, self._next, self._writing = store, _Round(), asyncio.Lock()

    async def open(self, ref: str) -> TrialNote | None:
        """Leave a note, unless there is one. That is then returned."""
        self._next.opening.add(ref)
        return (await self._join(self._next)).get(ref)

    async def close(self, ref: str) -> None:
        self._next.closing.add(ref)
        await self._join(self._next)

    async def take(self, ref: str, note: TrialNote) -> bool:
        """Write the first note of a try, unless another process has taken that try."""
        written = False

        def transaction() -> Transaction[bool]:
            nonlocal written  # a commit that was cut off may have landed
            found = yield Query("read_trials", [[ref]])
            if written or all(tries < note.tries for _, tries, _ in found):
                written = True
                yield Query("write_trial", [ref, *note])
            return written

        return await self._until_definite(transaction)

    async def write(self, ref: str, note: TrialNote) -> None:
        def transaction() -> Transaction[None]:
            yield Query("write_trial", [ref, *note])

        await self._until_definite(transaction)

    async def _join(self, round: _Round) -> dict[str, TrialNote]:
        async with self._writing:
            if round is self._next:
                await asyncio.sleep(0)  # tasks that are ready to run get to join
                self._next = _Round()
            if round.found is None:
                round.found = await self._until_definite(round.transaction)
            return round.found

    async def _until_definite(self, transaction: Callable[[], Transaction[T]]) -> T:
        """A note that an outage left behind would pass for a death."""
        while True:
            try:
                return await self._store.database.transact(transaction)
            except Unavailable:
                await asyncio.sleep(0.2)
