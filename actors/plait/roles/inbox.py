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

    async def get(self) -> tuple[Delivery, list[Message]]:
        while True:
            delivery = await self.subscription.get()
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
