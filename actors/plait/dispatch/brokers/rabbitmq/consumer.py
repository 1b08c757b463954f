"""Consuming, through any outage.

Callers only say whether they want messages. One task per subscription talks to the server and
makes it so, which is why cancelling a caller can neither lose a message nor break a channel.
"""

import asyncio
import random
from collections import deque
from contextlib import suppress

from aio_pika.abc import AbstractChannel
from aiormq.abc import DeliveredMessage

from plait.diagnostics import logger
from plait.dispatch.brokers.base import BrokerRefused, Reports, public_reason
from plait.dispatch.brokers.rabbitmq.link import AmqpLink
from plait.dispatch.brokers.rabbitmq.publisher import ConfirmingChannel
from plait.dispatch.brokers.rabbitmq.topology import Topology
from plait.protocol.errors import Unavailable

PREFETCH = 4
FIRST_BACKOFF = 0.1
LONGEST_BACKOFF = 3.0


class Consumers:
    """What the subscriptions of one broker share, including one report for one outage."""

    def __init__(
        self,
        link: AmqpLink,
        topology: Topology,
        publisher: ConfirmingChannel,
        reports: Reports | None,
    ) -> None:
        self.link = link
        self.topology = topology
        self.open: set[RabbitSubscription] = set()
        self.failing: dict[RabbitSubscription, Unavailable] = {}
        self.publisher = publisher
        self._reports = reports

    def failed(self, subscription: "RabbitSubscription", error: Unavailable) -> None:
        reason = public_reason(error)
        if reason not in map(public_reason, self.failing.values()):
            logger().warning("cannot consume from the broker; retrying", reason=str(error))
        self.failing[subscription] = error
        if self._reports:
            self._reports.report(f"consuming {id(subscription)}", reason)

    def recovered(self, subscription: "RabbitSubscription") -> None:
        if self.failing.keys() == {subscription}:
            logger().info("consuming from the broker again")
        self.forget(subscription)

    def forget(self, subscription: "RabbitSubscription") -> None:
        if self.failing.pop(subscription, None) and self._reports:
            self._reports.clear(f"consuming {id(subscription)}")

    async def close(self) -> None:
        await asyncio.gather(*(subscription.close() for subscription in list(self.open)))
        await self.link.close()


class RabbitDelivery:
    def __init__(self, message: DeliveredMessage, link: AmqpLink) -> None:
        assert message.delivery_tag is not None
        self.body = message.body
        self.redelivered = bool(message.redelivered)
        self.channel = message.channel
        self.tag = message.delivery_tag
        self._link = link
        self._settled = False

    async def ack(self) -> None:
        await self._settle(accept=True)

    async def dead_letter(self) -> None:
        await self._settle(accept=False)

    async def _settle(self, *, accept: bool) -> None:
        # The server closes a channel that settles a message twice.
        if self._settled:
            return
        self._settled = True
        with suppress(Unavailable):
            async with self._link.attempt():
                if accept:
                    await self.channel.basic_ack(self.tag, wait=False)
                else:
                    await self.channel.basic_reject(self.tag, requeue=False, wait=False)


class RabbitSubscription:
    def __init__(self, name: str, consumers: Consumers) -> None:
        self._name = name
        self._consumers = consumers
        self._link = consumers.link
        self._fetched: deque[RabbitDelivery] = deque()
        self._wanted = False
        self._channel: AbstractChannel | None = None
        self._tag: str | None = None  # set while the server is delivering
        self._evicted = False
        self._keeper: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()  # wakes the keeper
        self._adjusted = asyncio.Event()  # wakes `pause`
        self._arrived = asyncio.Event()  # wakes `get`
        if not self._link.closed:
            consumers.open.add(self)

    async def open(self) -> None:
        """Any other trouble is waited out: under a memory alarm, it takes consumers to end it."""
        try:
            await self._consumers.publisher.check()
        except BrokerRefused:
            raise
        except Unavailable:
            pass
        if self._keeper or self not in self._consumers.open:
            return
        self._wanted = True
        try:
            async with self._link.attempt():
                await self._start_consuming()
        except Unavailable as error:
            await self._drop_channel()
            if isinstance(error, BrokerRefused):
                raise
        self._wake_keeper()

    def _wake_keeper(self) -> None:
        self._changed.set()
        self._keeper = self._keeper or asyncio.create_task(self._keep(), name=self._name)

    async def get(self) -> RabbitDelivery:
        while self in self._consumers.open:
            if not self._wanted or not self._keeper:
                self._wanted = True
                self._wake_keeper()
            if self._fetched:
                return self._fetched.popleft()
            self._arrived.clear()
            await self._arrived.wait()
        raise Unavailable("The subscription is closed.")

    async def pause(self) -> None:
        if not (self._wanted and self._keeper):
            return
        self._wanted = False
        self._changed.set()
        self._arrived.set()  # a `get` that is still waiting will ask again
        if self not in self._consumers.failing:  # in an outage nothing is held
            self._adjusted.clear()
            await self._adjusted.wait()

    async def close(self) -> None:
        self._consumers.open.discard(self)
        self._consumers.forget(self)
        self._wanted = False
        self._arrived.set()
        self._adjusted.set()
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        await self._drop_channel()

    async def _keep(self) -> None:
        backoff = FIRST_BACKOFF
        while True:
            await self._changed.wait()
            self._changed.clear()
            try:
                async with self._link.attempt():
                    await self._adjust()
            except Unavailable as error:
                self._consumers.failed(self, error)
                await self._drop_channel()
                self._adjusted.set()
                await asyncio.sleep(backoff * random.uniform(0.5, 1))
                backoff = min(backoff * 2, LONGEST_BACKOFF)
                self._changed.set()
            else:
                backoff = FIRST_BACKOFF
                if self._tag:
                    self._consumers.recovered(self)
                else:
                    self._consumers.forget(self)
                if not self._changed.is_set():
                    self._adjusted.set()

    async def _adjust(self) -> None:
        if self._channel and (self._channel.is_closed or self._evicted):
            await self._drop_channel()
        if not self._wanted:
            await self._stop_consuming()
        elif self._tag is None:
            await self._start_consuming()

    async def _start_consuming(self) -> None:
        if self._channel is None:
            self._evicted = False
            self._channel = await self._link.channel()
            self._channel.close_callbacks.add(lambda *_: self._changed.set())
            raw = await self._channel.get_underlay_channel()
            raw.on_consumer_cancel_callbacks.add(self._on_eviction)
            await self._channel.set_qos(prefetch_count=PREFETCH)
            await self._consumers.topology.declare(self._channel, self._name)
        raw = await self._channel.get_underlay_channel()
        self._tag = (await raw.basic_consume(self._name, self._on_message)).consumer_tag

    async def _stop_consuming(self) -> None:
        # The channel stays open for the messages that the caller has yet to settle.
        if self._channel and self._tag:
            raw = await self._channel.get_underlay_channel()
            await raw.basic_cancel(self._tag)
            self._tag = None
        while self._fetched:
            delivery = self._fetched.popleft()
            # Not a failure, so `nack`: from 4.3 it does not count toward the delivery limit.
            await delivery.channel.basic_nack(delivery.tag, requeue=True)

    async def _drop_channel(self) -> None:
        """Closing it gives back every message that is not settled."""
        await self._link.discard(self._channel)
        self._channel = self._tag = None
        self._fetched.clear()

    async def _on_message(self, message: DeliveredMessage) -> None:
        self._fetched.append(RabbitDelivery(message, self._link))
        (self._arrived if self._wanted else self._changed).set()

    def _on_eviction(self, _frame: object) -> None:
        """The server cancelled the consumer: its queue was deleted, or an ack was overdue."""
        self._evicted = True
        self._changed.set()
