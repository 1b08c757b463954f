"""The `Broker` interface, assembled from a publishing and a consuming connection."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from aio_pika.abc import AbstractIncomingMessage
from aiormq.exceptions import ChannelNotFoundEntity

from plait.diagnostics import logger
from plait.dispatch.brokers.base import DeadLetter, Reports
from plait.dispatch.brokers.rabbitmq.consumer import Consumers, RabbitSubscription
from plait.dispatch.brokers.rabbitmq.link import AmqpLink
from plait.dispatch.brokers.rabbitmq.publisher import ConfirmingChannel
from plait.dispatch.brokers.rabbitmq.topology import Topology

SETTLE = 1.0


class RabbitBroker:
    shared = True

    def __init__(self, url: str, namespace: str, reports: Reports | None = None) -> None:
        self._topology = Topology(namespace)
        # Two links, because a memory or disk alarm stalls one that publishes, acks included.
        self._publishing = AmqpLink(url, f"{namespace} publisher")
        self._consuming = AmqpLink(url, f"{namespace} consumer")
        self._publisher = ConfirmingChannel(self._publishing, self._topology)
        self._consumers = Consumers(self._consuming, self._topology, self._publisher, reports)

    async def open(self) -> None:
        await self._publishing.open()
        self._consuming.closed = False  # it connects on first use

    async def close(self) -> None:
        try:
            await self._consumers.close()
        finally:
            await self._publishing.close()

    async def publish(self, queue: str, body: bytes) -> None:
        await self._publisher.publish(self._topology.name(queue), body)

    def subscribe(self, queue: str) -> RabbitSubscription:
        return RabbitSubscription(self._topology.name(queue), self._consumers)

    async def purge(self, queue: str) -> None:
        async with self._consuming.attempt(), self._consuming.scratch_channel() as channel:
            target = await channel.get_queue(self._topology.name(queue), ensure=False)
            with suppress(ChannelNotFoundEntity):
                await target.purge()

    async def remove(self, queue: str) -> bool:
        """Deleting a quorum queue while it starts can spoil its name, or all new queues of a node.

        So it must have been there a while ago, and answer a purge, which only a started one does.
        """
        name = self._topology.name(queue)
        for has_settled in False, True:
            await asyncio.sleep(SETTLE if has_settled else 0)
            async with self._consuming.attempt(), self._consuming.scratch_channel() as channel:
                try:
                    found = await channel.declare_queue(name, passive=True)
                except ChannelNotFoundEntity:
                    break
                # A quorum queue has no `if_unused`. A consumer that comes after this is evicted.
                if found.declaration_result.consumer_count:
                    return False
                if has_settled:
                    await found.purge()
                    await channel.queue_delete(name)
                    logger().info("removed an unused queue", queue=queue)
        return True

    async def read_dead_letters(self) -> list[DeadLetter]:
        return await self._sift_dead(lambda _: False)

    async def count_dead_letters(self) -> int:
        async with self._consuming.attempt(), self._consuming.scratch_channel() as channel:
            return await self._topology.declare_dead(channel)

    async def drop_dead_letters(self, unwanted: Callable[[bytes], bool]) -> None:
        await self._sift_dead(unwanted)

    async def _sift_dead(self, unwanted: Callable[[bytes], bool]) -> list[DeadLetter]:
        async with self._consuming.attempt(), self._consuming.scratch_channel() as channel:
            await self._topology.declare_dead(channel)
            queue = await channel.get_queue(self._topology.dead, ensure=False)
            letters = []
            while (letter := await queue.get(fail=False)) is not None:
                letters.append(letter)
            for letter in letters:  # one by one, so that they keep their order
                await (letter.ack() if unwanted(letter.body) else letter.nack(requeue=True))
            return [self._describe(letter) for letter in letters]

    def _describe(self, letter: AbstractIncomingMessage) -> DeadLetter:
        queue = self._topology.queue(str(letter.headers.get("x-first-death-queue")))
        reason = str(letter.headers.get("x-first-death-reason", "unknown"))
        return DeadLetter(letter.body, queue, reason)
