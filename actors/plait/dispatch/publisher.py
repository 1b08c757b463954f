"""Publishing. Whatever is sent while one round is being confirmed makes up the next."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Final

from plait.diagnostics import logger
from plait.dispatch.brokers import Broker
from plait.dispatch.brokers.base import BrokerRefused, public_reason
from plait.dispatch.tails import Tails
from plait.health import Health
from plait.hooks import Changes
from plait.protocol.errors import PlaitError
from plait.protocol.messages import MAX_BATCH, Command, Message, Nudge, pack_batches
from plait.protocol.values import is_small
from plait.store.encryption.cipher import Cipher
from plait.store.fold_cache import FoldCache
from plait.tasks import Tasks, all_of

_MAX_UNSENT: Final = 100_000
_RETRY_EVERY: Final = 1.0


class Publisher:
    """A message that cannot be published is dropped: its row is in the log, for the sweeper."""

    def __init__(self, broker: Broker, history: FoldCache, cipher: Cipher, health: Health) -> None:
        self._health = health
        self._broker, self._history, self._cipher = broker, history, cipher
        self._unsent: dict[str, list[Message]] = defaultdict(list)
        self._publishing: set[str] = set()
        self._tasks, self._retries = Tasks(), Tasks()
        self._failing: dict[str, str] = {}  # why, by queue
        self.consumed: set[str] = set()  # the queues that this process consumes
        self.routers: dict[str, Callable[[Nudge], bool]] = {}  # which may take a nudge at once
        self.tails = Tails(history)

    def on_commit(self, changes: Changes) -> None:
        tails = self.tails.note(changes) if self._broker.shared else {}
        for queue, message in changes.messages:
            if isinstance(message, Nudge) and (take := self.routers.get(queue)) and take(message):
                continue
            if self._broker.shared and isinstance(message, Command):
                message = self._with_view(message)
            if tail := tails.get(getattr(message, "run", "")):
                self.send(queue, tail)
            self.send(queue, message)

    def send(self, queue: str, message: Message) -> None:
        if not self._broker.shared and queue not in self.consumed:
            return  # the process that consumes it will find it in the log
        if len(unsent := self._unsent[queue]) < _MAX_UNSENT:
            unsent.append(message)
        if queue not in self._publishing:
            self._publishing.add(queue)
            self._tasks.spawn(self._publish_all(queue))

    async def publish(self, queue: str, messages: list[Message], size: int = MAX_BATCH) -> None:
        bodies = list(pack_batches(messages, size))
        if self._broker.shared:
            bodies = [self._cipher.encrypt(body) for body in bodies]
        try:
            for first in range(0, len(bodies), 16):
                if len(bodies) == 1:
                    await self._broker.publish(queue, bodies[0])
                else:
                    await all_of(self._broker.publish(queue, b) for b in bodies[first : first + 16])
        except PlaitError as error:
            if queue not in self._failing and self._broker.shared:
                self._retries.spawn(self._retry(queue, bodies[first]))
            self._note_failure(queue, error)

    async def close(self, patience: float = 2.0) -> None:
        await self._tasks.wait(patience)
        await self._tasks.cancel()
        await self._retries.cancel()

    def _note_failure(self, queue: str, error: PlaitError) -> None:
        reason = public_reason(error)
        if reason not in self._failing.values():
            logger().warning("cannot publish; the work stays in the log", error=str(error))
        self._failing[queue] = reason
        # A mere client does its work through an outage, which ends by itself.
        if self.consumed or isinstance(error, BrokerRefused):
            self._health.report(f"publishing to {queue}", reason)

    async def _retry(self, queue: str, body: bytes) -> None:
        """One message is kept to learn when the trouble ends, since no other may come."""
        while True:
            await asyncio.sleep(_RETRY_EVERY)
            try:
                await self._broker.publish(queue, body)
                break
            except PlaitError as error:
                self._note_failure(queue, error)
        del self._failing[queue]
        self._health.clear(f"publishing to {queue}")
        if not self._failing:
            logger().info("publishing to the broker again")

    async def _publish_all(self, queue: str) -> None:
        try:
            while messages := self._unsent.pop(queue, None):
                await self.publish(queue, messages)
        finally:
            self._publishing.discard(queue)

    def _with_view(self, command: Command) -> Command:
        """A small state travels with its command, which saves the worker a read."""
        fold = self._history.peek(command.run, command.seq)
        step = fold and fold.steps.get(command.step)
        # Whoever takes a step of a flow has to read its journal anyway.
        needed = fold and step and (step.declared or not fold.flows.has(step.id))
        view = fold.view(step) if fold and step and needed else None
        if view and is_small(view.state) and is_small(view.item):
            return command._replace(view=view)
        return command
