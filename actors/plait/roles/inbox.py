"""One queue, as decoded messages."""

from collections.abc import Callable

from plait.broker import Delivery
from plait.core.messages import Marker, Message, read_batch
from plait.diagnostics import logger
from plait.wire import Wire

OnMarker = Callable[[str, Marker], None]


class Inbox:
    def __init__(self, wire: Wire, queue: str, on_marker: OnMarker) -> None:
        self.queue, self.on_marker = queue, on_marker
        self.subscription = wire.broker.subscribe(queue)
        wire.post.consumed.add(queue)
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
                return delivery, read_batch(delivery.body)
            except ValueError as error:
                logger().warning("dead-lettered a message", queue=self.queue, error=str(error))
                await delivery.dead_letter()

    def pass_markers(self, messages: list[Message]) -> None:
        """Call it once the other messages have been dealt with."""
        for message in messages:
            if isinstance(message, Marker):
                self.on_marker(self.queue, message)
