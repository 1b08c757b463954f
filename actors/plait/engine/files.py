"""The files of one step. Its body may run on the event loop, or on a thread."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterator
from typing import Any

from plait.engine.bridge import bridged, running_loop
from plait.protocol.errors import InvalidGraph
from plait.protocol.files import FileRef
from plait.store.file_store import FileStore


class StepFiles:
    def __init__(self, files: FileStore, run: str, transactional: bool) -> None:
        self._files, self._run, self._transactional = files, run, transactional
        self._loop = asyncio.get_running_loop()

    def save(self, content: Any, name: str | None, media_type: str | None) -> Any:
        if self._transactional:  # on SQLite, it would wait for the lock that it holds itself
            raise InvalidGraph(
                "A transactional tool cannot save a file, which would be no part of its "
                "transaction. Save it in the step before or after."
            )
        return self._bridged(self._files.save(content, name, media_type, self._run))

    def read(self, file: FileRef) -> Any:
        return self._bridged(self._files.read(file))

    def read_stream(self, file: FileRef) -> Iterator[bytes] | AsyncIterator[bytes]:
        chunks = self._files.stream(file)
        return self._awaiting(chunks) if running_loop() else self._blocking(chunks)

    def _blocking(self, chunks: AsyncGenerator[bytes, None]) -> Iterator[bytes]:
        while chunk := self._bridged(_next(chunks)):
            yield chunk

    async def _awaiting(self, chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
        while chunk := await self._bridged(_next(chunks)):
            yield chunk

    def _bridged(self, work: Coroutine[Any, Any, Any]) -> Any:
        return bridged(work, self._loop)


async def _next(chunks: AsyncIterator[bytes]) -> bytes:
    return await anext(chunks, b"")
