"""Group commit: whatever is appended during one commit goes into the next, together."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final, NamedTuple

from plait.diagnostics import logger
from plait.protocol.errors import InvalidSetting, InvalidValue, Unavailable, UnreadableLog
from plait.protocol.requests import Append, Receipt
from plait.store.commit import Commit, commit
from plait.store.database import Database
from plait.store.encryption.cipher import Cipher
from plait.store.fast_path import commit_plain

MAX_APPENDS: Final = 1000
MAX_BYTES: Final = 16 << 20
_TURNS: Final = 4  # of the event loop: as many as lie between an outcome and the next claim
_ONE_STEP: Final = 3  # requests; once those of a lone run are in, nobody is worth waiting for


class _Request(NamedTuple):
    appends: Sequence[Append]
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
        self._queue: deque[_Request] = deque()
        self._wanted = asyncio.Event()
        self._last: asyncio.Future[list[Receipt]] | None = None
        self.outage: Exception | None = None
        self._refusal: Exception | None = None  # of the last commit

    def problem(self) -> str | None:
        error = self.outage or self._refusal
        return f"the log takes no writes ({type(error).__name__})" if error else None

    def submit(
        self, appends: Sequence[Append], *, repeated: bool = False
    ) -> asyncio.Future[list[Receipt]]:
        """These go into one transaction, in order. Cancelling withdraws them if there is time.

        `repeated` says that they were submitted before, and may have landed then.
        """
        request = _Request(appends, asyncio.get_running_loop().create_future(), repeated)
        self._queue.append(request)
        self._last = request.receipts
        self._wanted.set()
        return request.receipts

    async def catch_up(self) -> None:
        """Wait for what has been submitted so far."""
        if self._last:
            await asyncio.wait([self._last])

    async def run(self) -> None:
        requests: list[_Request] = []
        try:
            while True:
                await self._wanted.wait()
                self._wanted.clear()
                while requests := await self._gather():
                    await self._commit(requests, any(each.repeated for each in requests))
        finally:
            closed = Unavailable("The log was closed, so this may or may not be recorded.")
            for request in (*requests, *self._queue):
                if not request.receipts.done():
                    request.receipts.set_exception(closed)

    async def _gather(self) -> list[_Request]:
        """Tasks that are ready to run get to append first. No time is spent waiting."""
        for _ in range(_TURNS if self._queue else 0):
            await asyncio.sleep(0)
            if len(self._queue) == _ONE_STEP and any(a.follows for a in self._queue[-1].appends):
                break
        return self._take()

    def _take(self) -> list[_Request]:
        requests: list[_Request] = []
        count = size = 0
        while self._queue and count < MAX_APPENDS and size < MAX_BYTES:
            request = self._queue.popleft()
            if not request.receipts.done():
                requests.append(request)
                count += len(request.appends)
                for append in request.appends:
                    size += len(append.payload_bytes)
        return requests

    async def _commit(self, requests: list[_Request], repeated: bool) -> None:
        appends = [append for request in requests for append in request.appends]
        pause = 0.02
        while True:
            try:
                done = await self._try(appends, repeated)
                break
            except (Unavailable, InvalidSetting) as error:
                # It may land yet, and reading cannot tell. Only the same appends again can.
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
        if done.news.events:
            self._refusal = None
        self._committed(done)
        first = 0
        for request in requests:
            last = first + len(request.appends)
            if not request.receipts.done():
                request.receipts.set_result(done.receipts[first:last])
            first = last

    async def _try(self, appends: list[Append], repeated: bool) -> Commit:
        may_cut = not repeated and self._cipher.writing is None
        if may_cut and (done := await commit_plain(self._database, appends, self._now())):
            return done
        return await self._database.transact(partial(commit, appends, repeated, self._cipher))

    async def _isolate(self, requests: list[_Request], error: Exception) -> None:
        """One damaged run must not fail the others of its batch."""
        if len(requests) > 1:
            half = len(requests) // 2
            await self._commit(requests[:half], repeated=True)
            await self._commit(requests[half:], repeated=True)
        elif not requests[0].receipts.done():
            if not isinstance(error, UnreadableLog | InvalidValue):  # which are one run's trouble
                self._refusal = error
            requests[0].receipts.set_exception(error)
