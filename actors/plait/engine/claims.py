"""A lease covers only the claims that its process is working on.

Each ends in a logged outcome. Whatever keeps one from getting there, the process finds it again
among its claims in the log, and gives it up.
"""

import asyncio
from collections import Counter
from typing import Final

from msgspec.structs import replace

from plait.diagnostics import logger
from plait.dispatch.connection import Connection
from plait.graph.outcomes import describe_error
from plait.machine.batch import Receipt
from plait.machine.rows import StepRow
from plait.protocol.records import Outcome
from plait.protocol.requests import Entry, OutcomeRequest
from plait.store import sweeps
from plait.store.writer import Proposal

TurnId = tuple[str, str, int]
"""A run, a step and its turn."""

_LONGEST_PAUSE: Final = 1.0


class Claims:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._store = connection, connection.store
        self._working = Counter[TurnId]()
        self._begun: set[TurnId] = set()  # bodies whose outcome is not in the log yet

    def hold(self, turn: TurnId) -> None:
        """Call it before the claim is asked for, and `release` once nothing works on it."""
        self._working[turn] += 1

    def release(self, turn: TurnId) -> None:
        self._working[turn] -= 1
        if not self._working[turn]:
            del self._working[turn]

    def begin(self, turn: TurnId) -> None:
        """Call it before the body starts."""
        self._begun.add(turn)

    async def see_logged(
        self, outcome: OutcomeRequest, entry: Entry, receipts: asyncio.Future[list[Receipt]]
    ) -> None:
        """An outcome is the only record of what a tool did, so no refusal is taken as final."""
        try:
            await receipts
        except Exception as error:
            await self._insist(outcome, Proposal([entry]), error)
        self._begun.discard((outcome.run, outcome.step, outcome.outcome.turn))

    async def give_up_idle(self) -> None:
        await asyncio.sleep(self._connection.settings.lease)
        left = {turn for turn in self._begun if turn not in self._working}
        for run, step in await sweeps.held_by(self._store, self._store.actor):
            for loss in losses(self._store.actor, run, step):
                turn = (run, step.id, loss.outcome.turn)
                if turn not in self._working:
                    if step.phase == "claimed" and turn[2] == step.turn and turn not in self._begun:
                        unstarted = replace(loss.outcome, result="unstarted")
                        loss = replace(loss, outcome=unstarted, only_in_time=True)
                    if (await self._store.append(loss)).event:  # or it has ended since the read
                        logger().warning("gave up a claim", run=run, step=step.id, node=step.node)
        self._begun -= left

    async def _insist(self, request: OutcomeRequest, outcome: Proposal, error: Exception) -> None:
        about = {"run": request.run, "step": request.step, "error": describe_error(error)}
        logger().warning("the log refuses an outcome; trying again", **about)
        time, pause = asyncio.get_running_loop().time, 0.05
        patient_until = time() + 3 * self._connection.settings.lease
        # If the log takes the same turn as lost, it is this outcome's content that it refuses.
        lost = Outcome(request.outcome.turn, "lost", self._store.actor, request.outcome.check)
        bare = self._store.propose(replace(request, payload=None, outcome=lost))
        while not await self._lands(outcome):
            if time() > patient_until and await self._lands(bare):
                await self._lands(outcome)
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _lands(self, proposal: Proposal) -> bool:
        try:
            await self._store.commit(proposal, repeated=True)
        except Exception:
            return False
        return True


def losses(
    worker: str, run: str, step: StepRow, before: float | None = None
) -> list[OutcomeRequest]:
    """The outcomes that give up what a worker holds of a step. A claim after `before` stays."""
    turns = [(turn, attempt, False) for turn, holder, attempt in step.lingering if holder == worker]
    if step.holder == worker and (before is None or step.began <= before):
        turns.append((step.turn, step.attempt, step.check))
    return [
        OutcomeRequest(run, None, step.id, step.node, attempt, Outcome(turn, "lost", worker, check))
        for turn, attempt, check in turns
    ]
