"""Group commit: whatever is proposed during one commit goes into the next, together."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final, NamedTuple

from plait.diagnostics import logger
from plait.machine.batch import Receipt
from plait.machine.rows import Rows
from plait.protocol.errors import InvalidSetting, InvalidValue, Unavailable, UnreadableLog
from plait.protocol.requests import Entry
from plait.store.changes import Room
from plait.store.commit import Commit, commit
from plait.store.database import Database
from plait.store.encryption.cipher import Cipher
from plait.store.fast_path import commit_plain

MAX_ENTRIES: Final = 1000
MAX_BYTES: Final = 16 << 20


class Proposal(NamedTuple):
    """Requests that go into one transaction, in order. Each is logged or refused by itself."""

    entries: Sequence[Entry]
    basis: Rows | None = None  # the first one's rows as last seen, which may save reading them


class _Queued(NamedTuple):
    proposal: Proposal
    receipts: asyncio.Future[list[Receipt]]
    repeated: bool


class Writer:
    def __init__(
        self,
        database: Database,
        cipher: Cipher,
        now: Callable[[], float],
        committed: Callable[[Commit], None],
    ) -> None:
        self._now = now
        self._database, self._cipher, self._committed = database, cipher, committed
        self._queue: deque[_Queued] = deque()
        self._wanted = asyncio.Event()
        self._last: asyncio.Future[list[Receipt]] | None = None
        self.room: Room | None = None
        self.outage: Exception | None = None
        self._refusal: Exception | None = None  # of the last commit

    def problem(self) -> str | None:
        error = self.outage or self._refusal
        return f"the log takes no writes ({type(error).__name__})" if error else None

    def submit(self, proposal: Proposal, repeated: bool) -> asyncio.Future[list[Receipt]]:
        request = _Queued(proposal, asyncio.get_running_loop().create_future(), repeated)
        self._queue.append(request)
        self._last = request.receipts
        self._wanted.set()
        return request.receipts

    async def catch_up(self) -> None:
        """Wait for what has been submitted so far."""
        if self._last:
            await asyncio.wait([self._last])

    async def run(self) -> None:
        requests: list[_Queued] = []
        try:
            while True:
                await self._wanted.wait()
                self._wanted.clear()
                while requests := self._take():
                    await self._commit(requests, any(each.repeated for each in requests))
                    await asyncio.sleep(0)  # a commit to SQLite may not have let anything else run
        finally:
            closed = Unavailable("The log was closed, so this may or may not be recorded.")
            for request in (*requests, *self._queue):
                if not request.receipts.done():
                    request.receipts.set_exception(closed)

    def _take(self) -> list[_Queued]:
        requests: list[_Queued] = []
        count = size = 0
        while self._queue and count < MAX_ENTRIES and size < MAX_BYTES:
            request = self._queue.popleft()
            if not request.receipts.done():
                requests.append(request)
                count += len(request.proposal.entries)
                size += sum(len(entry.payload) for entry in request.proposal.entries)
        return requests

    async def _commit(self, requests: list[_Queued], repeated: bool) -> None:
        proposals = [request.proposal for request in requests]
        pause = 0.02
        while True:
            try:
                done = await self._try(proposals, repeated)
                break
            except (Unavailable, InvalidSetting) as error:
                # It may land yet, and reading cannot tell. Only the same entries again can.
                if self.outage is None:
                    logger().warning("the log is unavailable; trying again", error=str(error))
                self.outage, repeated = error, True
                await asyncio.sleep(pause)
                pause = min(pause * 2, 1.0)
            except Exception as error:
                return await self._isolate(requests, error)
        if self.outage is not None:
            logger().info("the log is back")
            self.outage = None
        if done.changes.events:
            self._refusal = None
        self._committed(done)
        first = 0
        for request in requests:
            last = first + len(request.proposal.entries)
            if not request.receipts.done():
                request.receipts.set_result(done.receipts[first:last])
            first = last

    async def _try(self, proposals: list[Proposal], repeated: bool) -> Commit:
        entries = [entry for proposal in proposals for entry in proposal.entries]
        if not repeated and self._cipher.writing is None:
            bases = {each.entries[0].token: each.basis for each in proposals if each.basis}
            if done := await commit_plain(self._database, entries, bases, self._now(), self.room):
                return done
        return await self._database.transact(
            partial(commit, entries, repeated, self._cipher, self.room)
        )

    async def _isolate(self, requests: list[_Queued], error: Exception) -> None:
        """One damaged run must not fail the others of its batch."""
        if len(requests) > 1:
            half = len(requests) // 2
            await self._commit(requests[:half], repeated=True)
            await self._commit(requests[half:], repeated=True)
        elif not requests[0].receipts.done():
            if not isinstance(error, UnreadableLog | InvalidValue):  # which are one run's trouble
                self._refusal = error
            requests[0].receipts.set_exception(error)
