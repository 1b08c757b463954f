"""`Run`: the handle on one run."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Generic, TypeVar, cast
from uuid import UUID

from plait.client import control, doubts, erasing, forks, keyed, migrations, signals
from plait.client.progress import with_progress
from plait.client.session import Session, attributed
from plait.client.unserved import find_unserved
from plait.graph.graph import Graph
from plait.machine.decide import check_can_go_on
from plait.machine.fold import Fold
from plait.machine.fold import fold as fold_events
from plait.machine.rows import ENDS, RunRow
from plait.machine.rules import Misfit
from plait.machine.snapshot import Snapshot, live_children, snapshot
from plait.protocol.durations import Duration, seconds
from plait.protocol.errors import Conflict, InvalidValue, RunCancelled, RunFailed, StillRunning
from plait.protocol.events import Event
from plait.protocol.names import check_key
from plait.protocol.records import Pause, Resume
from plait.protocol.requests import CancelRequest, OrderRequest
from plait.protocol.values import clone
from plait.store.fold_cache import LATEST
from plait.store.follower import Chunk, Follower

S = TypeVar("S")
T = TypeVar("T")


class Run(Generic[S]):
    """A handle for one run, from `client.start` or `client.run`.

    Each method that changes the run takes `by` and `reason`, which are logged. The change is
    durable once the method returns.
    """

    def __init__(self, session: Session, id: str) -> None:
        self._session, self.id = session, id

    def __repr__(self) -> str:
        return f"<Run {self.id!r}>"

    async def snapshot(self, *, at: int | None = None) -> Snapshot:
        """Return the run as it is now, or as it was after the event numbered `at`."""
        if at is None:
            return await self._snapshot(LATEST)
        return snapshot(fold_events(self.id, await self._session.events_until(self.id, at)), {})

    async def settled(self, timeout: Duration | None = None) -> Snapshot:
        """Wait until the run ends, pauses or has to wait for something, and return a snapshot."""
        seen = 0

        def newly_settled(row: RunRow) -> bool:
            return row.seq > seen and self._session.at_rest(row)

        async with self._within(timeout, "settled"):
            while True:
                row = await self._session.connection.watcher.until(self.id, newly_settled)
                found = await self._snapshot(row.seq)
                if found.status != "running":
                    return found
                seen = found.seq

    async def result(self, timeout: Duration | None = None) -> S:
        """Wait for the run to end, and return its state, or raise `RunFailed` or `RunCancelled`.

        The state has the graph's own type if this client knows the graph's code. Otherwise it is a
        dict.
        """
        async with self._within(timeout, "ended"):
            fold, seq = await self._session.ended(self.id)
        if (end := fold.run.end) != "completed":
            error = (await self._snapshot(seq)).error if fold.run.undo_failed else fold.error
            if end == "failed":
                raise self._failure(error, fold.traceback)
            left = f" Not all is undone: {error}" if fold.run.undo_failed else ""
            raise RunCancelled(f"Run {self.id!r} was cancelled.{left}")
        if fold.run.erased:
            raise Conflict(f"Run {self.id!r} was completed, but its result has been erased.")
        program = self._session.program(fold.run)
        return cast(S, program.schema.load(fold.state) if program else clone(fold.state))

    async def events(self, after: int = 0) -> list[Event]:
        """Return the events that have been logged so far, after the one numbered `after`."""
        _check_after(after)
        await self._session.row(self.id)
        return [event async for event in self._session.store.events(self.id, after)]

    async def follow(self, after: int = 0) -> AsyncIterator[Event | Chunk]:
        """Yield each event after the one numbered `after` as it is logged, until the run ends.

        Between the events come the chunks that its steps and its children's steps stream.
        """
        _check_after(after)
        connection = self._session.connection
        follower = Follower(connection.store, connection.watcher, self.id, after)
        row = await self._session.row(self.id)
        while True:
            async for item in follower.catch_up():
                yield item
            if row.status in ENDS:
                return
            row = await follower.wait(row)

    async def signal(
        self,
        name: str,
        value: Any = None,
        *,
        key: str | int | UUID | None = None,
        step: str | None = None,
        id: str | None = None,
        by: str | None = None,
        reason: str | None = None,
        roles: Collection[str] = (),
    ) -> None:
        """Answer the wait called `name`, or add a message to that mailbox.

        A signal that is repeated with the same `id` counts once. `step` picks the question if it
        has been asked more than once, and `roles` are checked against the wait's `allow`.

        With `key`, the signal goes to the wait that has that key, and is kept if it comes early. It
        then needs no `id`, because the same value for the same key counts once.
        """
        key = None if key is None else check_key(key)
        signal = signals.OutgoingSignal(name, value, step, id, by, reason, roles, key)
        await (signals.send if key is None else keyed.send)(self._session, self.id, signal)

    async def resolve(
        self,
        doubt_id: str | None = None,
        *,
        happened: bool,
        patch: Mapping[str, Any] | None = None,
        result: Any = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Settle a doubt by saying whether the call had its effect. If it did not, it runs again.

        If it `happened`, `patch` gives the fields that a node would have set, and `result` gives
        what an agent's tool or a flow's call would have returned. `doubt_id` is needed only if the
        run has several doubts.
        """
        await doubts.resolve(self._session, self.id, doubt_id, happened, patch, result, by, reason)

    async def cancel(
        self, *, undo: bool = False, by: str | None = None, reason: str | None = None
    ) -> None:
        """End the run, so that no further step starts. `undo` also undoes its tools, last first."""
        request = CancelRequest(self.id, attributed(by, reason), bool(undo))
        await control.order(self._session, request)

    async def pause(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Start no further step until `resume`. Steps that are under way finish."""
        await control.order(self._session, OrderRequest(self.id, attributed(by, reason), Pause()))

    async def resume(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Let a paused run go on."""
        await control.order(self._session, OrderRequest(self.id, attributed(by, reason), Resume()))

    async def retry(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Run the failed steps again, or ask `reconcile` again. Finished steps are not repeated."""
        await doubts.retry(self._session, self.id, by, reason)

    async def edit(
        self, patch: Mapping[str, Any], *, by: str | None = None, reason: str | None = None
    ) -> None:
        """Set fields of a paused or failed run's state. Reducers do not apply."""
        await control.edit(self._session, self.id, patch, by, reason)

    async def fork(
        self,
        *,
        at: int,
        patch: Mapping[str, Any] | None = None,
        id: str | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> "Run[S]":
        """Start a new run from just after the event numbered `at`, with these fields set.

        The tools that come after that point act again, with new keys. This run is not touched.
        """
        plan = await forks.plan(self._session, self.id, at, patch, id, by, reason)
        return Run(self._session, await forks.carry_out(self._session, plan))

    async def erase(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Permanently remove the values in the log of an ended run, its children and its forks.

        If any of them has not ended, this raises `Conflict` and erases nothing.
        """
        await erasing.erase_one(self._session, self.id, by, reason)

    async def migrate(
        self,
        graph: Graph[T],
        *,
        rename: Mapping[str, str] | None = None,
        state: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
        dry_run: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> "Run[T]":
        """Move a parked run to another version of its graph, or raise `Conflict` with the reason.

        `rename` maps old node names to new ones. `state` is a function that takes the old state as
        a dict and returns the new one.
        """
        program = await self._session.learn(graph, save=not dry_run)
        move = migrations.VersionChange(program, rename or {}, state, by, reason)
        await migrations.migrate(self._session, self.id, move, dry_run=dry_run)
        return Run(self._session, self.id)

    def _failure(self, error: str | None, traceback: str | None) -> RunFailed:
        failure = RunFailed(f"Run {self.id!r} failed: {error}")
        failure.traceback = traceback
        failure.__cause__ = self._session.connection.causes.of(self.id, traceback)
        if traceback and failure.__cause__ is None:  # it was raised in another process
            failure.add_note(traceback.rstrip())
        return failure

    async def _snapshot(self, seq: int) -> Snapshot:
        connection = self._session.connection
        while True:
            fold = await connection.cache.fold(self.id, seq)
            read, children = fold.run.seq, dict[str, Fold]()
            wanted = list(live_children(fold))
            while wanted:
                folds = await connection.cache.folds(dict.fromkeys(wanted, LATEST))
                level = {run: child for run, child in folds.items() if isinstance(child, Fold)}
                children |= level
                wanted = [run for child in level.values() for run in live_children(child)]
            if fold.run.seq == read or fold.run.status == "running":
                break
        found = snapshot(fold, children, connection.store.now())
        found = await with_progress(connection.store, found, [fold, *children.values()])
        program = self._session.program(fold.run)
        other_code = program and program.fingerprint != fold.run.shape
        if program and other_code and not (fold.run.end or found.stalled):
            try:
                check_can_go_on(fold, program)
            except Misfit as misfit:
                return replace(found, stalled=str(misfit))
        if found.status == "running" and not found.stalled:
            unserved = await find_unserved(connection, [fold, *children.values()])
            if unserved and unserved.stalled:
                return replace(found, stalled=unserved.reason)
        return found

    @asynccontextmanager
    async def _within(self, timeout: Duration | None, what: str) -> AsyncIterator[None]:
        limit = asyncio.timeout(None if timeout is None else seconds(timeout, "timeout"))
        try:
            async with limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            raise StillRunning(f"Run {self.id!r} has not {what} yet. It goes on.") from None


def _check_after(after: object) -> None:
    if type(after) is not int or not 0 <= after < 1 << 31:
        raise InvalidValue(f"after must be an event's number, or 0; got {after!r:.40}.")
