"""An attempt of a transactional tool: its SQL and its success commit together, or neither does."""

import asyncio
from typing import Any, Final

from plait.diagnostics import logger
from plait.engine.bodies import Turn, call
from plait.engine.lease import Lease
from plait.engine.steps import TurnReport
from plait.engine.threads import Threads
from plait.graph.context import lend_db
from plait.graph.outcomes import describe_error
from plait.protocol.requests import OutcomeRequest
from plait.store.database import ToolTransaction
from plait.store.encryption.cipher import MissingKey
from plait.store.store import Store
from plait.store.tool_db import Handle
from plait.tasks import Tasks

CONNECTIONS: Final = 8  # for each process, beside the log's own
_HOLD: Final = 0.5  # the part of a lease for which a body may hold SQLite's write lock
_SPARE: Final = 0.2  # and the part that must be left after that, in which to renew it
_BREATH: Final = 0.005  # longer than other writers take to notice that the lock is free


class Transactions:
    def __init__(self, store: Store, lease: Lease, threads: Threads, bodies: Tasks) -> None:
        self._store, self._lease, self._threads, self._bodies = store, lease, threads, bodies
        self._exclusive = store.database.local
        self.places = asyncio.Semaphore(1 if self._exclusive else CONNECTIONS)

    async def attempt(self, turn: Turn, state: Any) -> TurnReport:
        """Run the body and log its outcome. The caller holds one of the places."""
        limit = self._lease.length * _HOLD if self._exclusive else None
        session = await self._begin(limit)
        try:
            report = await self._run(session, turn, state, limit)
            await turn.stream.close()
        except BaseException:
            await session.aclose()
            raise
        if report.result == "success":
            report = await self._commit(session, turn, report)
        else:
            await session.aclose()
            await self._store.append(turn.outcome(report))
        if self._exclusive:
            await asyncio.sleep(_BREATH)
        return report

    async def _begin(self, limit: float | None) -> ToolTransaction:
        """Waits out an outage, which so costs the step no attempt."""
        pause, needed = 0.02, self._lease.length * (_HOLD + _SPARE)
        while True:
            session, begun = self._store.database.session(), False
            try:
                if limit is not None and not self._lease.lasts(needed):
                    await self._lease.renew(self._store.database)
                await session.begin(limit)
                # No heartbeat gets past the write lock, so the lease has to outlast the body.
                if begun := limit is None or self._lease.lasts(needed):
                    return session
            except Exception as error:
                why = describe_error(error)
                logger().warning("a transaction cannot begin; trying again", error=why)
            finally:
                if not begun:
                    await session.aclose()
            await asyncio.sleep(pause)
            pause = min(pause * 2, 1.0)

    async def _run(
        self, session: ToolTransaction, turn: Turn, state: Any, limit: float | None
    ) -> TurnReport:
        timeout, why = turn.node.timeout, ""
        if limit is not None and (timeout is None or limit < timeout):
            timeout, why = limit, ": on SQLite, a transactional tool has half a lease"
        lend_db(turn.ctx, handle := Handle(session))
        running = self._bodies.spawn(
            call(turn.node.body, state, turn, self._threads, self._store.hooks)
        )
        try:
            late = await turn.await_body(running, timeout)
        finally:
            spoiled = handle.close()
            unfinished = running.cancel()  # a thread runs on, but can no longer reach the database
        if unfinished or running.cancelled():
            return TurnReport("timeout", error=f"{late or 'it was stopped'}{why}")
        value, error = running.result()
        report = turn.read((value, error or spoiled))
        return report._replace(result="error") if report.result == "invalid" else report

    async def _commit(
        self, session: ToolTransaction, turn: Turn, success: TurnReport
    ) -> TurnReport:
        failure = TurnReport("error", error="it had been given up on, so it was rolled back")

        def otherwise(error: Exception) -> OutcomeRequest:
            nonlocal failure
            failure = TurnReport("error", error=f"it could not commit: {describe_error(error)}")
            if isinstance(error, MissingKey):  # no fault of the step, so it costs no attempt
                failure = failure._replace(result="unstarted")
            return turn.outcome(failure)

        committed = await self._store.append_in(session, turn.outcome(success), otherwise)
        return success if committed else failure
