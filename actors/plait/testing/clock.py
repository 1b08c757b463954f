"""A log whose clock can be put forward, and a lease that no skip outlasts."""

import time
from pathlib import Path
from typing import Final

from plait.dispatch.connection import Connection
from plait.engine.lease import Lease
from plait.store.database import Database
from plait.store.sqlite.database import SqliteDatabase
from plait.store.store import Store

ENDLESS: Final = 1e13

# One statement, so that work which passes from a step to its run is never seen in neither.
_AGENDA: Final = """
SELECT NULL, line, sent, wake, NULL FROM plait.runs WHERE wake IS NOT NULL
UNION ALL SELECT data, line, sent, wake, holder FROM plait.steps WHERE wake IS NOT NULL
UNION ALL SELECT data, line, sent, wake, holder FROM plait.steps WHERE holder IS NOT NULL
"""


class Clock:
    """It runs at the real rate, `skipped` seconds ahead."""

    def __init__(self, start: float) -> None:
        self._origin = start - time.monotonic()
        self.skipped = 0.0

    def __call__(self) -> float:
        return self._origin + time.monotonic() + self.skipped

    def jump(self, moment: float) -> None:
        self.skipped += max(0.0, moment - self())


class _Throwaway(SqliteDatabase):
    def __init__(self, path: Path, clock: Clock) -> None:
        super().__init__(path, "default", clock, sync=False)
        self._queries["agenda"] = self._adapt(_AGENDA)


class SkippingLog(Store):
    def __init__(self, path: Path, clock: Clock) -> None:
        super().__init__(_Throwaway(path, clock), "sandbox")
        self._clock = clock

    def now(self) -> float:
        """Not reckoned from the last reading, which may be from before a jump."""
        return self._clock()


class EndlessLease:
    """No other process could take a claim over, so the lease is taken once and never renewed."""

    def __init__(self, connection: Connection, queues: list[str]) -> None:
        self.lease = Lease(connection, queues, time.monotonic)
        self._database: Database = connection.store.database

    async def start(self) -> None:
        await self.lease.renew(self._database)

    async def stop(self) -> None:
        await self.lease.retire(self._database)
