"""The router: a thin shell around `fold` and `decide`. Two on one run are still correct."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Final

from plait.diagnostics import logger
from plait.dispatch.brokers import Delivery
from plait.dispatch.connection import Connection
from plait.dispatch.consumer import Consumer
from plait.dispatch.inbox import Inbox
from plait.engine.endings import Endings, ending
from plait.engine.routing import RoutingCode, Withheld, trial_ref
from plait.engine.sealer import Sealer
from plait.graph.outcomes import describe_error
from plait.graph.program import Program
from plait.machine.decide import decide, stall, stop_sealing
from plait.machine.fold import Fold
from plait.machine.lookahead import look_ahead, next_command
from plait.machine.rows import End, RunRow
from plait.machine.rules import Misfit
from plait.protocol.errors import Unavailable, UnknownRun, UnreadableLog
from plait.protocol.messages import Message, Nudge
from plait.protocol.requests import Append, Receipt
from plait.store.fold_cache import LATEST
from plait.tasks import Tasks, forever

_READ_AHEAD: Final = 32  # deliveries
_MAX_RUNS: Final = 500  # in one round


class Router:
    def __init__(
        self,
        connection: Connection,
        program: Program,
        inbox: Inbox,
        endings: Endings,
        workers: Mapping[str, Consumer],
        routing: RoutingCode,
    ) -> None:
        """`workers` are those of this process, by queue."""
        self._endings, self._workers, self._routing = endings, workers, routing
        self._started = connection.store.now()
        self._on_trial: set[str] = set()
        self._sealer = Sealer(connection.store, connection.signer) if connection.signer else None
        self._connection, self._program, self._inbox = connection, program, inbox
        self._deliveries = asyncio.Queue[tuple[Delivery, list[Message]]](_READ_AHEAD)
        self.tasks = Tasks()
        self._complaint: dict[str, None] = {}

    def start(self) -> None:
        self.tasks.keep(forever(self._receive))
        self.tasks.keep(forever(self._round))

    async def stop(self) -> None:
        await self.tasks.cancel()
        await self._inbox.subscription.close()

    def route_ahead(self, outcome: Append, claimed: int, *, static_only: bool) -> None:
        """Add to an outcome that has just been submitted the decision that it leads to.

        With `static_only`, it does so only if that takes none of the user's code.
        """
        fold = self._connection.cache.use(outcome.run, claimed)
        if fold and (ahead := look_ahead(fold, outcome)):
            try:
                decide = partial(self._decide, ahead)
                decision = self._routing.run(outcome.run, decide, 0 if static_only else None)
            except Withheld:
                return
            if decision and decision.type == "decision":
                decision.follows = (outcome.token, ahead.run.seq)
                self._submit(ahead, decision)
                self._checkpoint(fold)

    async def _receive(self) -> None:
        await self._deliveries.put(await self._inbox.get())

    async def _round(self) -> None:
        taken = [await self._deliveries.get()]
        messages = list(taken[0][1])
        while not self._deliveries.empty() and len(messages) < _MAX_RUNS:
            taken.append(self._deliveries.get_nowait())
            messages += taken[-1][1]
        # A nudge that is lost from here on is found again in the log, like any other.
        for delivery, _ in taken:
            await delivery.ack()
        wanted: dict[str, int] = {}
        for message in messages:
            if isinstance(message, Nudge):
                seqs = (message.seq, wanted.get(message.run, message.seq))
                wanted[message.run] = LATEST if LATEST in seqs else max(seqs)
        while wanted:
            wanted = dict.fromkeys(await self._route(wanted), LATEST)
        self._inbox.pass_markers(messages)

    async def _route(self, wanted: dict[str, int]) -> list[str]:
        """Returns the runs that have moved on since they were read."""
        history = self._connection.cache
        decided: list[tuple[Fold, Append]] = []
        unsealed, folds = [], []
        for run, found in (await history.folds(wanted)).items():
            if isinstance(found, Fold) and self._program.declared.limits and found.lacks_undo_view:
                found = await history.refold(run)  # a limit's key reads what the undo will see
            if isinstance(found, Exception):
                self._complain(run, found)
            elif run not in self._on_trial:
                folds.append(found)
        # Another process may have died of these.
        again = [f for f in folds if wanted[f.run.id] == LATEST or f.unread_since < self._started]
        made = await asyncio.gather(*map(self._decide_carefully, again)) if again else []
        careful = dict(zip(again, made, strict=True))
        for fold in folds:
            decide = partial(self._decide, fold)
            if decision := (
                careful[fold] if fold in careful else self._routing.run(fold.run.id, decide)
            ):
                decision.basis = fold.rows
                decided.append((fold, decision))
                self._checkpoint(fold)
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
                    history.forget(run)
                stale.append(run)
        return stale

    async def _decide_carefully(self, fold: Fold) -> Append | None:
        run, decide = fold.run, partial(self._decide, fold)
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
            decision = await self._routing.alone(run, ref, partial(self._decide, fold))
        except Misfit as lethal:
            decision = stall(run, None, lethal, decisions=decisions)
        finally:
            self._on_trial.remove(run)
        if decision:
            self._submit(fold, decision)

    def _submit(self, fold: Fold, decision: Append) -> asyncio.Future[list[Receipt]]:
        """A worker of this process gets the next step at once, so its claim shares the commit."""
        logged = self._connection.store.append_all([decision])
        end = ending(fold.run, decision) if self._endings.listeners else None
        logged.add_done_callback(partial(self._note, fold.run, end))
        if self._workers and (step := next_command(fold, decision)) and step[0] in self._workers:
            self._workers[step[0]].offer(step[1], (decision.token, fold.run.seq + 1))
        return logged

    def _note(self, row: RunRow, end: End | None, logged: asyncio.Future[list[Receipt]]) -> None:
        run = row.id
        if logged.cancelled():
            return
        if error := logged.exception():
            self._complain(run, error)
        elif (event := logged.result()[0].event) and event.type == "stall":
            logger().warning("this code does not fit a run", run=run, **event.payload)
        elif event:
            if end:
                self._endings.report(row, end, event.time)
            if b"tracebacks" in event.payload_bytes and "tracebacks" in (payload := event.payload):
                error, traceback = payload["errors"]["run"], payload["tracebacks"]["run"]
                logger().warning("routing failed", run=run, error=error, traceback=traceback)

    def _checkpoint(self, fold: Fold) -> None:
        if self._connection.cache.needs_checkpoint(fold):
            self.tasks.spawn(self._connection.cache.checkpoint(fold))

    def _decide(self, fold: Fold) -> Append | None:
        program = self._program
        if (fold.run.graph, fold.run.version) != (program.name, program.version):
            return None
        try:
            decision = decide(fold, program, self._connection.store.now())
        except Withheld:
            raise
        except Exception as error:
            self._complain(fold.run.id, error)
            why = Misfit(f"routing it raised {describe_error(error)}")
            return stall(fold.run.id, None, why, decisions=fold.run.decisions)
        if decision and decision.type == "decision" and self._sealer:
            decision.data = {**decision.data, "seals": True}
        elif not self._sealer and fold.run.sealing and (decision or fold.run.unsealed):
            logger().warning("this router has no signing key for a signed run", run=fold.run.id)
        return decision

    async def _seal(self, run: RunRow) -> Append:
        instead = stop_sealing(run)
        if self._sealer is None:
            return instead
        try:
            return await self._sealer.seal(run)
        except UnreadableLog as error:
            logger().error("a run is left unsealed", run=run.id, error=str(error))
            return instead

    def _complain(self, run: str, error: BaseException) -> None:
        """Once for each run, although the sweeper keeps offering it."""
        if run not in self._complaint and not isinstance(error, UnknownRun | Unavailable):
            logger().error("a run cannot be routed", run=run, error=repr(error))
            self._complaint[run] = None
            if len(self._complaint) > 10_000:
                del self._complaint[next(iter(self._complaint))]
