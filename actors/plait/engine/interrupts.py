"""Telling bodies that nobody wants their result, and stopping those that have no effect."""

import asyncio
from contextlib import suppress
from typing import Final

from plait.engine.bodies import Turn
from plait.hooks import Changes
from plait.protocol.errors import Unavailable
from plait.protocol.names import step_ref
from plait.store import sweeps
from plait.store.store import Store
from plait.tasks import Tasks

EVERY: Final = 0.1
_PER_STEP: Final = 0.0002  # so that watching many steps takes a bounded share of the time


class Interrupts:
    """One query asks after all bodies that have lasted a whole round. Short ones cost none.

    It does not wait for a body to read `ctx.cancelled`, since one may do so just once, before it
    acts. A body that takes no `ctx`, and cannot be stopped, is never asked after.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._turns: set[Turn] = set()
        self._tasks = Tasks()
        self._watching = False
        store.hooks.after_commit.append(self._on_commit)

    def watch(self, turn: Turn) -> None:
        if turn.grant.check or turn.node.duty != "node":  # those are wanted even after a cancel
            return
        if not (turn.is_interruptible or turn.node.body.takes_context):
            return
        self._turns.add(turn)
        if not self._watching:
            self._watching = True
            self._tasks.spawn(self._watch())

    def forget(self, turn: Turn) -> None:
        self._turns.discard(turn)

    async def stop(self) -> None:
        await self._tasks.cancel()

    def _on_commit(self, changes: Changes) -> None:
        """A cancel that this process has made is heard by the time that it returns."""
        if self._turns and (runs := {e.run for e in changes.events if e.type == "cancel"}):
            for turn in self._turns:
                turn.ctx.cancelled |= turn.grant.run in runs

    async def _watch(self) -> None:
        try:
            while before := set(self._turns):
                await asyncio.sleep(EVERY + _PER_STEP * len(before))
                if lasting := before & self._turns:
                    with suppress(Unavailable):
                        await self._check(lasting)
        finally:
            self._watching = False

    async def _check(self, turns: set[Turn]) -> None:
        refs = {turn: step_ref(turn.ctx.run_id, turn.ctx.step) for turn in turns}
        abandoned = await sweeps.abandoned(self._store, refs.values())
        for turn, ref in refs.items():
            if ref in abandoned and turn in self._turns:
                self.forget(turn)  # once only, so that it can clean up
                turn.abandon()
