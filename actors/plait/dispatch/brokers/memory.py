"""Queues in this process. They die with it, and the sweeper refills them from the log."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable

from plait.dispatch.brokers.base import DeadLetter
from plait.protocol.errors import Unavailable


class _Returned(bytes):
    """The body of a message that a consumer gave back."""


class _Queue:
    def __init__(self) -> None:
        self.bodies: deque[bytes] = deque()
        self.changed = asyncio.Event()


class _Delivery:
    __slots__ = ("_subscription", "body", "redelivered")

    def __init__(self, body: bytes, subscription: "_Subscription") -> None:
        self.body = bytes(body)
        self.redelivered = isinstance(body, _Returned)
        self._subscription = subscription

    async def ack(self) -> None:
        self._subscription.unsettled.pop(self, None)

    async def dead_letter(self) -> None:
        if self._subscription.unsettled.pop(self, None) is not None:
            letter = DeadLetter(self.body, self._subscription.name, "rejected")
            self._subscription.broker._dead.append(letter)


class _Subscription:
    def __init__(self, name: str, broker: "MemoryBroker") -> None:
        self.name, self.broker = name, broker
        self.unsettled: dict[_Delivery, bytes] = {}
        self._queue = broker._queues[name]

    async def open(self) -> None:
        """Nothing is refused here."""

    async def get(self) -> _Delivery:
        queue = self._queue
        while self in self.broker._subscriptions:
            if queue.bodies:
                delivery = _Delivery(queue.bodies.popleft(), self)
                self.unsettled[delivery] = delivery.body
                return delivery
            queue.changed.clear()
            await queue.changed.wait()
        raise Unavailable("The subscription is closed.")

    async def pause(self) -> None:
        """Nothing is fetched ahead, so there is nothing to give back."""

    async def close(self) -> None:
        self.broker._subscriptions.discard(self)
        self._queue.bodies.extendleft(map(_Returned, reversed(self.unsettled.values())))
        self.unsettled.clear()
        self._queue.changed.set()


class MemoryBroker:
    shared = False

    def __init__(self) -> None:
        self._queues: defaultdict[str, _Queue] = defaultdict(_Queue)
        self._subscriptions: set[_Subscription] = set()
        self._dead: list[DeadLetter] = []
        self._closed = False

    async def open(self) -> None:
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        for subscription in list(self._subscriptions):
            await subscription.close()

    async def publish(self, queue: str, body: bytes) -> None:
        if self._closed:
            raise Unavailable("The broker is closed.")
        target = self._queues[queue]
        target.bodies.append(body)
        target.changed.set()

    def subscribe(self, queue: str) -> _Subscription:
        subscription = _Subscription(queue, self)
        if not self._closed:
            self._subscriptions.add(subscription)
        return subscription

    async def purge(self, queue: str) -> None:
        if self._closed:
            raise Unavailable("The broker is closed.")
        if queue in self._queues:
            self._queues[queue].bodies.clear()

    async def read_dead_letters(self) -> list[DeadLetter]:
        return list(self._dead)

    async def count_dead_letters(self) -> int:
        return len(self._dead)

    async def drop_dead_letters(self, unwanted: Callable[[bytes], bool]) -> None:
        self._dead = [letter for letter in self._dead if not unwanted(letter.body)]
