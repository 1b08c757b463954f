"""What a server has read of a thread. Requests share it, so that each reads only what is new."""

import asyncio
from typing import Final
from urllib.parse import quote_plus

from plait.dispatch.connection import Connection
from plait.machine.rows import RunRow
from plait.machine.snapshot import Snapshot
from plait.protocol.events import Event
from plait.store.fold_cache import unknown_run
from plait.store.follower import Follower, Mark
from plait.web.chat.transcript import Transcript
from plait.web.kept import Kept


class History:
    """The runs of a thread are named by its `key`, a dash and a number."""

    def __init__(self, connection: Connection, key: str, address: str) -> None:
        self.transcript = Transcript(lambda file: f"{address}&file={quote_plus(file.id)}")
        self.latest: RunRow | None = None
        self.size = 0
        self._store, self._watcher, self.key = connection.store, connection.watcher, key
        self._followers: dict[str, Follower] = {}
        self._rows: dict[str, RunRow] = {}  # as they were when each run was last read
        self._answers: set[str] = set()
        self._children: dict[str, int] = {}  # how far their answers have been read
        self._is_spoiled = False
        self._reading = asyncio.Lock()

    async def renew(self) -> bool:
        """Read what is new. False if what was read before no longer holds."""
        async with self._reading:
            found = await self._store.database.fetch("list_thread", self.key)
            rows = await self._store.runs([id for (id,) in found if _number(id)])
            if self._is_spoiled or not all(self._holds(id, rows.get(id)) for id in self._rows):
                return False
            for id in sorted(rows, key=_number):
                await self._read(rows[id])
            return True

    async def catch_up(self, run: str) -> tuple[RunRow, Mark]:
        """Read on in one run, and give the row that it had and the place to wait from."""
        async with self._reading:
            row = (await self._store.runs([run])).get(run)
            if row is None:
                raise unknown_run(run)
            self._is_spoiled |= run in self._rows and not self._holds(run, row)
            await self._read(row)
            return row, self._followers[run].mark()

    def run_after(self, run: str | None) -> str:
        return f"{self.key}-{_number(run or '') + 1}"

    def has_read(self, snapshot: Snapshot) -> bool:
        is_past = self.latest is not None and self.latest.id != snapshot.id
        return is_past or self._followers[snapshot.id].after == snapshot.seq

    async def wait(self, row: RunRow, mark: Mark) -> None:
        await self._followers[row.id].wait(row, mark)

    async def answer_ids(self) -> set[str]:
        """Of the answers that its runs, and the children of the latest, have taken."""
        for child in await self._store.descendants(self.latest.id) if self.latest else ():
            if not child.erased and child.seq > (after := self._children.get(child.id, 0)):
                async for event in self._store.events(child.id, after):
                    self._note(event)
                self._children[child.id] = child.seq
        return self._answers

    def _holds(self, id: str, row: RunRow | None) -> bool:
        """Not after an erase, a prune, a restored backup, or the retry of a run that had failed."""
        old = self._rows[id]
        if row is None or (row.nonce, row.erased) != (old.nonce, old.erased):
            return False
        return row.seq >= self._followers[id].after and (old.end != "failed" or row.seq == old.seq)

    async def _read(self, row: RunRow) -> None:
        if self.latest and _number(row.id) < _number(self.latest.id):
            return  # it had ended, and was read, before the next began
        if row.id not in self._followers:
            self._followers[row.id] = Follower(self._store, self._watcher, row.id, 0)
        follower = self._followers[row.id]
        self._rows[row.id] = row
        if row.erased:
            follower.after = row.seq
        else:
            try:
                async for item in follower.catch_up():
                    self.transcript.add(item)
                    if isinstance(item, Event):
                        self._note(item)
            except Exception:  # the follower may be past an event that the transcript lacks
                self._is_spoiled = True
                raise
            if row.end:
                self.transcript.end(row.end)
        self.latest = row

    def _note(self, event: Event) -> None:
        if event.seq > 1:  # a run's start may repeat the whole conversation
            self.size += len(event.payload_bytes)
        if event.type == "answer":
            self._answers.add(event.payload.get("id", ""))


_KEPT: Final = Kept[History]()


async def read_history(connection: Connection, key: str, address: str) -> History:
    """The thread as it is now. `address` is where its files are, but for the file's id."""
    return await _KEPT.read(connection, (key, address), lambda: History(connection, key, address))


def _number(run: str) -> int:
    """0 for an id that is not of this form."""
    number = run.rpartition("-")[2]
    return int(number) if number.isdecimal() else 0
