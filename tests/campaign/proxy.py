"""A loopback TCP proxy, whose connections can be cut, stalled, or silenced for good."""

import asyncio
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

from scripts.servers.base import HOST


class Link:
    def __init__(self, *ends: asyncio.StreamWriter) -> None:
        self.ends, self.silent = ends, False

    def cut(self) -> None:
        for end in self.ends:
            end.transport.abort()


class Proxy:
    """Like a load balancer, it connects to the first of its servers that accepts."""

    def __init__(self, *urls: str) -> None:
        self._url, self._servers = urls[0], [urlsplit(url) for url in urls]
        self._links: set[Link] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self.flowing = asyncio.Event()  # while it is clear, bytes are held, and arrive late
        self.flowing.set()

    async def __aenter__(self) -> Self:
        self._listener = await asyncio.start_server(self._accept, HOST, 0)
        port = self._listener.sockets[0].getsockname()[1]
        address = self._servers[0].netloc.rpartition("@")[2]
        self.url = self._url.replace(address, f"{HOST}:{port}")
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listener.close()
        self.cut()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def cut(self) -> None:
        while self._links:
            self._links.pop().cut()

    def silence(self) -> None:
        """Nothing passes again on today's connections, not even that an end has closed."""
        for link in self._links:
            link.silent = True

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for server in self._servers:
            with suppress(OSError):
                replies, requests = await asyncio.open_connection(server.hostname, server.port)
                break
        else:
            return writer.transport.abort()
        self._links.add(link := Link(writer, requests))
        await asyncio.gather(self._pump(link, reader, requests), self._pump(link, replies, writer))
        if not link.silent:
            self._links.discard(link)

    async def _pump(
        self, link: Link, source: asyncio.StreamReader, sink: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 16):
                await self.flowing.wait()
                if not link.silent and not sink.is_closing():
                    sink.write(data)
                    await sink.drain()
        if not link.silent:
            sink.close()
