"""What every router also looks after: claims whose workers are gone, and what is left behind."""

import asyncio
from collections.abc import Collection
from typing import Final

from msgspec.structs import replace

from plait.diagnostics import logger
from plait.dispatch.brokers.base import LastingQueues
from plait.dispatch.connection import Connection
from plait.dispatch.sweeper import PAGE, Sweeper
from plait.engine.claims import losses
from plait.engine.lease import Lease, is_dead, machine
from plait.engine.streams import streamed
from plait.engine.unused_queues import UnusedQueues
from plait.graph.program import Program
from plait.machine.decide import stall
from plait.machine.rows import StepRow
from plait.machine.rules import Misfit
from plait.protocol.names import flow_of, queue_name
from plait.protocol.requests import Due, OutcomeRequest
from plait.protocol.shape import queues_of
from plait.protocol.shares import Turns
from plait.store import chunks, held, sweeps
from plait.store.fast_path import MAX_LAG
from plait.store.fold_cache import LATEST
from plait.tasks import Tasks, all_of, forever

_TIDY_EVERY: Final = 60.0


class Reaper:
    def __init__(
        self, connection: Connection, programs: Collection[Program], sweeper: Sweeper, own: Lease
    ) -> None:
        self._own = own
        self._connection, self._programs, self._sweeper = connection, programs, sweeper
        self._lease = connection.settings.lease
        self._machine = machine() if connection.store.database.local else None
        self._outage = 0.0  # the last time at which the log may have been out of reach
        self._server: float | None = None  # when the server that answered last was started
        self._met = 0.0  # and when it first answered
        self._looked: float | None = None
        self._tidied = 0.0
        self.tasks = Tasks()

    def start(self) -> None:
        self.tasks.keep(forever(self._expire_claims))
        self.tasks.keep(forever(self._adopt_orphans))
        # Even with no limit in this code: steps may still wait for one that a deploy removed.
        self.tasks.keep(forever(self._open_lanes))
        self.tasks.keep(forever(self._connection.files.collect_now_and_then))
        if isinstance(broker := self._connection.broker, LastingQueues):
            queues = UnusedQueues(self._connection.store, broker, self._lease)
            self.tasks.keep(forever(queues.remove_now_and_then))

    async def stop(self) -> None:
        await self.tasks.cancel()

    async def _expire_claims(self) -> None:
        store, interval = self._connection.store, min(self._lease / 5, 0.5)
        try:
            holders = await sweeps.holders(store)
        except Exception:
            self._outage = store.now()
            raise
        now = store.now()
        if store.writer.outage or (
            self._looked and now - self._looked > self._lease / 2 + interval
        ):
            self._outage = now
        if not self._own.lasts(self._lease / 2):  # a log that can be read may still refuse renewals
            self._outage = now
        if holders and holders[0].server_started != self._server:
            self._server, self._met = holders[0].server_started, holders[0].now
        for holder in holders:
            if self._is_gone(holder):
                claims = await sweeps.held_by(store, holder.id)
                # Unless it is dead, it may be back, with a claim whose time errs early.
                before = holder.now - (0 if self._is_dead(holder) else MAX_LAG)
                if lost := [
                    (s, each) for run, s in claims for each in losses(holder.id, run, s, before)
                ]:
                    logger().warning("a worker is gone", worker=holder.id, claims=len(lost))
                    await asyncio.gather(*(self._log_loss(holder, *loss) for loss in lost))
        self._looked = store.now()
        await asyncio.sleep(interval)

    async def _log_loss(self, holder: sweeps.Holder, step: StepRow, loss: OutcomeRequest) -> None:
        store = self._connection.store
        # One that stops in good order gives up its lease.
        outcome = replace(loss.outcome, died=holder.lease is not None)
        turn = (loss.run, loss.step, outcome.turn)
        payload = streamed(await chunks.text(store, *turn))
        # Of an attempt that lingers, its timeout has said more than its notes do.
        if (
            step.holder
            and outcome.turn == step.turn
            and (usage := await chunks.usage(store, *turn))
        ):
            payload["facts"] = {"usage": usage}
        await store.append(replace(loss, payload=payload, outcome=outcome))

    def _is_dead(self, holder: sweeps.Holder) -> bool:
        return bool(
            holder.lease is not None and self._machine and is_dead(holder.about, self._machine)
        )

    def _is_gone(self, holder: sweeps.Holder) -> bool:
        if holder.lease is None or self._is_dead(holder):
            return True
        # A server may have been a standby just before it was met. Not so if another process has had
        # a whole lease since this one's lapsed, which lets even short-lived routers get this far.
        witnessed = holder.last_lapse > holder.lease + self._lease
        outage = max(self._outage, holder.server_started if witnessed else self._met)
        # After an outage, every worker gets one whole lease in which to be heard from.
        return holder.now > max(holder.lease, outage + self._lease)

    async def _open_lanes(self) -> None:
        """A freed place is passed on at once. This is for rates, and for whatever that missed."""
        store = self._connection.store
        lanes = await sweeps.crowded_lanes(store)
        for key, lane in lanes.items():
            if (room := lane.room(store.now())) > 0:
                await self._sweeper.release(key, min(room, PAGE))
        limited = any(program.declared.limits for program in self._programs)
        await asyncio.sleep(0.05 if lanes else 0.25 if limited else 2.0)

    async def _adopt_orphans(self) -> None:
        """A deploy can move a node to another pool, or drop it, and leave its queue unread."""
        store = self._connection.store
        for program in self._programs:
            shapes = await store.shapes.history(program.name, program.version)
            queues = set[str]().union(*map(queues_of, shapes)) - queues_of(program.shape).keys()
            for line in await sweeps.survey(store, sorted(queues), 1.0) if queues else ():
                if line.held:
                    load = await held.measure(store, line.name, PAGE)
                    found = await held.release(store, load, Turns(), PAGE)
                    await all_of(self._adopt(program, it.run, it.step) for it in found if it.step)
                for sent in [False] * line.due + [True] * line.overdue:
                    before = store.now() - sent
                    steps = await sweeps.send_steps(
                        store, line.name, sent=sent, before=before, limit=PAGE
                    )
                    await asyncio.gather(*(self._adopt(program, *each) for each in steps))
        if store.now() - self._tidied > _TIDY_EVERY:
            self._tidied = store.now()
            await sweeps.tidy(store)
        await asyncio.sleep(min(self._lease, 2.0))

    async def _adopt(self, program: Program, run: str, step: StepRow) -> None:
        send, command = self._connection.publisher.send, step.command(run, LATEST)
        if flow_of(step.id) and program.declared.flows:  # its pool has gone
            send(queue_name(program.name, program.version, step.kind), command)
        elif command.node in program.nodes:
            send(program.policy(command.node).queue, command)
        elif step.phase == "ready":
            why = Misfit(f"it is at the node {step.node!r}, which this code does not have")
            await self._connection.store.append(
                stall(run, Due(step.id, step.turn, read=1 << 62), why)
            )
