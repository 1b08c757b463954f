"""Confirmed publishing. Concurrent calls share one channel and wait for their confirms together."""

import asyncio

from aio_pika import DeliveryMode, Message
from aio_pika.abc import AbstractChannel
from aio_pika.exceptions import DeliveryError

from plait.dispatch.brokers.rabbitmq.link import AmqpLink
from plait.dispatch.brokers.rabbitmq.topology import Topology

_CHECK_TIMEOUT = 2.0


class ConfirmingChannel:
    def __init__(self, link: AmqpLink, topology: Topology) -> None:
        self._link = link
        self._topology = topology
        self._channel: AbstractChannel | None = None
        self._declared: set[str] = set()
        self._lock = asyncio.Lock()

    async def publish(self, name: str, body: bytes) -> None:
        async with self._link.attempt():
            try:
                await self._send(name, body)
            except DeliveryError:  # a queue that is being deleted refuses it, or it is returned
                self._declared.discard(name)
                await self._send(name, body)

    async def check(self) -> None:
        """Publish to no queue, which takes the same permission as any other publish."""
        async with self._link.attempt(_CHECK_TIMEOUT):
            channel = await self._link.channel(confirms=True)
            try:
                exchange = channel.default_exchange
                await exchange.publish(Message(b""), self._topology.nowhere, mandatory=False)
            finally:
                await self._link.discard(channel)

    async def _send(self, name: str, body: bytes) -> None:
        channel = self._channel
        if channel is None or channel.is_closed or name not in self._declared:
            channel = await self._prepare(name)
        # A new message each time gets a new id, which is how aiormq matches a return.
        message = Message(body, delivery_mode=DeliveryMode.PERSISTENT)
        await channel.default_exchange.publish(message, name, mandatory=True)

    async def _prepare(self, name: str) -> AbstractChannel:
        async with self._lock:
            if self._channel is None or self._channel.is_closed:
                self._declared.clear()  # the server may have come back empty
                self._channel = await self._link.channel(confirms=True)
            if name not in self._declared:
                async with self._link.scratch_channel() as scratch:
                    await self._topology.declare(scratch, name)
                self._declared.add(name)
            return self._channel
