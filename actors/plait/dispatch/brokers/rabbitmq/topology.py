"""The names and settings of a namespace's queues."""

import hashlib
import re

from aio_pika.abc import AbstractChannel
from pamqp.common import FieldTable

# AMQP allows 255, but a quorum queue's name shares that with its virtual host's.
MAX_NAME = 180
# High, because giving a message back counts as a delivery, and so does a worker's death.
DELIVERY_LIMIT = 1000

_UNSAFE = re.compile(r"[^A-Za-z0-9_.:-]")


class Topology:
    def __init__(self, namespace: str) -> None:
        self._prefix = f"plait.{namespace}."
        self.nowhere = self._prefix  # no queue has this name
        self.dead = self.name("dead")

    def name(self, queue: str) -> str:
        name = self._prefix + queue
        if len(name) <= MAX_NAME and not _UNSAFE.search(name):
            return name
        digest = hashlib.sha256(name.encode()).hexdigest()[:16]
        return f"{_UNSAFE.sub('_', name)[: MAX_NAME - len(digest) - 1]}.{digest}"

    def queue(self, name: str) -> str | None:
        """A queue that has this name, if it is of this namespace."""
        return name.removeprefix(self._prefix) if name.startswith(self._prefix) else None

    async def declare(self, channel: AbstractChannel, name: str) -> None:
        """Declare a queue, and the dead letters' too: whatever lost one may have lost both."""
        await self.declare_dead(channel)
        arguments: FieldTable = {
            "x-queue-type": "quorum",
            "x-delivery-limit": DELIVERY_LIMIT,
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": self.dead,
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",  # without it the strategy is ignored
        }
        await channel.declare_queue(name, durable=True, arguments=arguments)

    async def declare_dead(self, channel: AbstractChannel) -> int:
        """Gives the number of letters in it."""
        # By default 4.x would drop a letter once it had been read 20 times; 3.x misreads -1.
        arguments: FieldTable = {"x-queue-type": "quorum", "x-delivery-limit": 2**31 - 1}
        queue = await channel.declare_queue(self.dead, durable=True, arguments=arguments)
        return queue.declaration_result.message_count or 0
