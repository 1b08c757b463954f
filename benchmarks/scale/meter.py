"""A loopback proxy that counts the bytes that pass."""

import asyncio
from contextlib import suppress

from tests.campaign.proxy import Link, Proxy


class Meter(Proxy):
    sent = 0  # to the server
    received = 0

    async def _pump(
        self, link: Link, source: asyncio.StreamReader, sink: asyncio.StreamWriter
    ) -> None:
        _, server = link.ends
        with suppress(OSError):
            while data := await source.read(1 << 16):
                if sink is server:
                    self.sent += len(data)
                else:
                    self.received += len(data)
                sink.write(data)
                await sink.drain()
        sink.close()
