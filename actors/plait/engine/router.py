"""The router: a thin shell around `fold` and `decide`. Two on one run are still correct."""

import asyncio
from functools import partial
from typing import Final

from plait.diagnostics import logger
from plait.dispatch.brokers import Delivery
from plait.dispatch.connection import Connection
from plait.dispatch.inbox import Inbox
from plait.engine.decider import Decider, warn_of_failures
from plait.engine.routing import RoutingCode, Withheld, trial_ref
from plait.engine.sealer import Sealer
from plait.engine.steps import Receipts, StepService
from plait.machine.decide import stall, stop_sealing
from plait.machine.fold import Fold
from plait.machine.rows import RunRow
from plait.machine.rules import Misfit
from plait.protocol.errors import UnreadableLog
from plait.protocol.messages import Message, Nudge
from plait.protocol.requests import DecisionRequest, LogRequest
from plait.store.fold_cache import LATEST
from plait.tasks import forever

_READ_AHEAD: Final = 32  # deliveries
_MAX_RUNS: Final = 500  # in one round


class Router:
    def __init__(
        self,
        connection: Connection,
        decider: Decider,
        inbox: Inbox,
        steps: StepService,
        routing: RoutingCode,
    ) -> None:
        self._connection, self._decider, self._inbox = connection, decider, inbox
        self._steps, self._routing = steps, routing
        self._started = connection.store.now()
        self._on_trial: set[str] = set()
        self._sealer = Sealer(connection.store, connection.signer) if connection.signer else None
        self._deliveries = asyncio.Queue[tuple[Delivery | None, list[Message]]](_READ_AHEAD)
        self._own: list[Message] = []  # nudges from this process's commits, for the next round
        self.tasks = decider.tasks

    def start(self) -> None:
        if self._connection.store.hooks.shared_commits:
            self._connection.publisher.routers[self._inbox.queue] = self._take
        self.tasks.keep(forever(self._receive))
        self.tasks.keep(forever(self._round))

    async def stop(self) -> None:
        publisher = self._connection.publisher
        publisher.routers.pop(self._inbox.queue, None)
        for nudge in self._own:
            publisher.send(self._inbox.queue, nudge)
        await self.tasks.cancel()
        await self._inbox.subscription.close()

    def _take(self, nudge: Nudge) -> bool:
        """Another router would have to read a run that this one has at hand."""
        at_hand = self._connection.cache.peek(nudge.run, nudge.seq)
        if not at_hand or len(self._own) >= _MAX_RUNS or self._deliveries.full():
            return False
        if not self._own:
            self._deliveries.put_nowait((None, []))
        self._own.append(nudge)
        return True

    async def _receive(self) -> None:
        await self._deliveries.put(await self._inbox.get())

    async def _round(self) -> None:
        taken = [await self._deliveries.get()]
        messages = list(taken[0][1])
        while not self._deliveries.empty() and len(messages) < _MAX_RUNS:
            taken.append(self._deliveries.get_nowait())
            messages += taken[-1][1]
        messages, self._own = [*messages, *self._own], []
        # A nudge that is lost from here on is found again in the log, like any other.
        for delivery in filter(None, (delivery for delivery, _ in taken)):
            await delivery.ack()
        wanted: dict[str, int] = {}
        for message in messages:
            if isinstance(message, Nudge):
                seqs = (message.seq, wanted.get(message.run, message.seq))
                wanted[message.run] = LATEST if LATEST in seqs else max(seqs)
        while wanted:
            wanted = dict.fromkeys(await self._route(wanted), LATEST)
        self._inbox.done_with(messages)

    async def _route(self, wanted: dict[str, int]) -> list[str]:
        """Returns the runs that have moved on since they were read."""
        cache = self._connection.cache
        decided: list[tuple[Fold, LogRequest]] = []
        unsealed, folds = [], []
        for run, found in (await cache.folds(wanted)).items():
            if (
                isinstance(found, Fold)
                and self._decider.program.declared.limits
                and found.lacks_undo_view
            ):
                found = await cache.refold(run)  # a limit's key reads what the undo will see
            if isinstance(found, Exception):
                self._decider.complain(run, found)
            elif run not in self._on_trial:
                folds.append(found)
        # Another process may have died of these.
        again = [f for f in folds if wanted[f.run.id] == LATEST or f.unread_since < self._started]
        made = await asyncio.gather(*map(self._decide_carefully, again)) if again else []
        careful = dict(zip(again, made, strict=True))
        for fold in folds:
            decide = partial(self._decider.decide, fold)
            if decision := (
                careful[fold] if fold in careful else self._routing.run(fold.run.id, decide)
            ):
                decided.append((fold, decision))
                self._decider.checkpoint(fold)
            elif fold.run.unsealed:
                unsealed.append(fold)
        logged = {fold.run.id: self._submit(fold, decision) for fold, decision in decided}
        seals = await asyncio.gather(*(self._seal(fold.run) for fold in unsealed))
        for fold, seal in zip(unsealed, seals, strict=True):
            logged[seal.run] = self._submit(fold, seal)
        receipts = await asyncio.gather(*logged.values(), return_exceptions=True)
        stale = []
        for run, receipt in zip(logged, receipts, strict=True):
            if not isinstance(receipt, BaseException) and receipt[0].refusal == "stale":
                if wanted[run] == LATEST:  # twice: the log may have been restored
                    cache.forget(run)
                stale.append(run)
        return stale

    async def _decide_carefully(self, fold: Fold) -> LogRequest | None:
        run, decide = fold.run, partial(self._decider.decide, fold)
        ref = trial_ref(run.id, run.decisions, run.control)
        try:
            return await self._routing.under_a_note(run.id, ref, decide)
        except Withheld:
            self._on_trial.add(run.id)
            self.tasks.spawn(self._route_alone(fold, ref))  # other runs do not wait for it
            return None

    async def _route_alone(self, fold: Fold, ref: str) -> None:
        run, decisions = fold.run.id, fold.run.decisions
        try:
            decision = await self._routing.alone(run, ref, partial(self._decider.decide, fold))
        except Misfit as lethal:
            decision = stall(run, decisions, lethal)
        finally:
            self._on_trial.remove(run)
        if decision:
            self._submit(fold, decision)

    def _submit(self, fold: Fold, request: LogRequest) -> Receipts:
        store = self._connection.store
        if isinstance(request, DecisionRequest):
            receipts = self._steps.schedule(fold, request)
        else:
            receipts = store.commit(store.propose(request))
        receipts.add_done_callback(partial(self._note, request.run))
        return receipts

    def _note(self, run: str, receipts: Receipts) -> None:
        if receipts.cancelled():
            return
        if error := receipts.exception():
            self._decider.complain(run, error)
        elif (receipt := receipts.result()[0]).event and receipt.event.type == "stall":
            warn_of_failures(receipt)

    async def _seal(self, run: RunRow) -> LogRequest:
        instead = stop_sealing(run)
        if self._sealer is None:
            return instead
        try:
            return await self._sealer.seal(run)
        except UnreadableLog as error:
            logger().error("a run is left unsealed", run=run.id, error=str(error))
            return instead
