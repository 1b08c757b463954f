"""Reading from a broker in tests."""

import asyncio

from plait.dispatch.brokers import Delivery, Subscription


async def receive(subscription: Subscription) -> Delivery:
    async with asyncio.timeout(30):
        return await subscription.get()


async def take(subscription: Subscription, count: int = 1) -> list[bytes]:
    """Receive and acknowledge that many messages."""
    bodies = []
    for _ in range(count):
        delivery = await receive(subscription)
        await delivery.ack()
        bodies.append(delivery.body)
    return bodies


def numbered(count: int) -> list[bytes]:
    return [b"%04d" % number for number in range(count)]


async def dead_bodies(broker) -> list[bytes]:
    return [letter.body for letter in await broker.read_dead_letters()]
