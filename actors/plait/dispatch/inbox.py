"""One queue, as decoded messages."""

import asyncio
from collections.abc import Callable
from typing import Final

from plait.diagnostics import logger
from plait.dispatch.brokers import Delivery
from plait.dispatch.connection import Connection
from plait.protocol.errors import PlaitError, UnreadableLog
from plait.protocol.messages import Command, Marker, Message, Nudge, Tail, read_batch
from plait.store.encryption.cipher import MissingKey
from plait.store.fold_cache import LATEST

OnMarker = Callable[[str, Marker], None]
_RECHECK: Final = 1.0


class Inbox:
    def __init__(self, connection: Connection, queue: str, on_marker: OnMarker) -> None:
        self.queue, self.on_marker = queue, on_marker
        self._store, self._tails = connection.store, connection.publisher.tails
        self.subscription = connection.broker.subscribe(queue)
        connection.publisher.consumed.add(queue)
        self._backlog = connection.backlog
        self.waiting = False  # for a delivery
        self.deliveries = 0

    async def get(self) -> tuple[Delivery, list[Message]]:
        while True:
            self.waiting = True
            try:
                delivery = await self.subscription.get()
            finally:
                self.waiting = False
            self.deliveries += 1
            try:
                messages = read_batch(self._store.cipher.decrypt(delivery.body))
                for tail in (each for each in messages if isinstance(each, Tail)):
                    self._tails.receive(tail)
                return delivery, list(map(_resent, messages)) if delivery.redelivered else messages
            except MissingKey:
                await delivery.ack()  # its work is in the log, and the sweeper sends it again
                await self._stand_aside()
            except (ValueError, UnreadableLog) as error:
                logger().warning("dead-lettered a message", queue=self.queue, error=str(error))
                await delivery.dead_letter()

    async def _stand_aside(self) -> None:
        """Leave the queue to others for as long as this process lacks a key of the log."""
        said = False
        while True:
            try:
                return await self._store.check_keys()
            except PlaitError as error:
                if not said:
                    logger().error("taking no work", queue=self.queue, error=str(error))
                    await self.subscription.pause()
                said = True
            await asyncio.sleep(_RECHECK)

    def done_with(self, messages: list[Message]) -> None:
        """The queue has room for more, and its markers have overtaken whatever is still due."""
        self._backlog.on_taken(self.queue, len(messages))
        for message in messages:
            if isinstance(message, Marker):
                self.on_marker(self.queue, message)


def _resent(message: Message) -> Message:
    """As the sweeper would send it."""
    if isinstance(message, Command):
        return message._replace(seq=LATEST, view=None)
    return Nudge(message.run, LATEST) if isinstance(message, Nudge) else message
