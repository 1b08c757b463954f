"""What a client can do with files."""

from collections.abc import AsyncGenerator

from plait.client.session import Session
from plait.protocol.files import File, FileRef
from plait.store.blobs.chunks import Content


class FileClient:
    """Part of `Client`."""

    _session: Session

    async def save(
        self, content: Content, *, name: str | None = None, media_type: str | None = None
    ) -> File:
        """Save bytes, a path, an open binary file, or an iterable of bytes that may be async.

        The name comes from the path, and the type from the name, unless they are given. The file is
        kept for as long as a run uses it, and otherwise for a day.
        """
        return await self._session.connection.files.save(content, name, media_type)

    async def read(self, file: FileRef) -> bytes:
        """All of a file's bytes, checked against its digest. Its plain form or its id will do."""
        return await self._session.connection.files.read(file)

    async def read_stream(self, file: FileRef) -> AsyncGenerator[bytes, None]:
        """A file's bytes in chunks. If they are damaged, it raises in place of the last."""
        async for chunk in self._session.connection.files.stream(file):
            yield chunk
