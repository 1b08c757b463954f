"""What a client can do with files."""

import os
import sys
from collections.abc import AsyncGenerator, Collection, Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

from plait.client.session import Session
from plait.protocol.errors import InvalidValue
from plait.protocol.files import File, FileRef
from plait.protocol.values import check_bounds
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
        """Return a file's bytes, checked against its digest. Give a `File`, its dict or its id."""
        return await self._session.connection.files.read(file)

    async def read_stream(self, file: FileRef) -> AsyncGenerator[bytes, None]:
        """Yield a file's bytes in chunks. If they are damaged, it raises before the last chunk."""
        async for chunk in self._session.connection.files.stream(file):
            yield chunk


def check_paths(value: object, paths: Collection[str]) -> None:
    """Refuse what `with_files` could not save, or would save for nothing."""
    if not paths:
        return
    check_bounds({"value": value}, "the value", sys.maxsize)  # its depth
    texts = set(_texts(value))
    for path in paths:
        if os.path.isdir(path) or not os.path.exists(path):
            raise InvalidValue(
                f"{path!r:.200} cannot be read. Give the path of a file that exists."
            )
        if path not in texts:
            raise InvalidValue(
                f"The file {path!r:.200} is not used. Write that same path, as text, at the place "
                "where the file belongs in the input, the answer, --patch or --result."
            )


async def with_files(client: FileClient, value: Any, paths: Iterable[str]) -> Any:
    """Save these files, and put each where the value has its path. No other text is a path."""
    saved = {path: asdict(await client.save(path)) for path in dict.fromkeys(paths)}

    def placed(part: Any) -> Any:
        if isinstance(part, str | os.PathLike):
            return saved.get(os.fspath(part), part)
        if isinstance(part, Mapping):
            return {name: placed(each) for name, each in part.items()}
        return [*map(placed, part)] if isinstance(part, list | tuple) else part

    return placed(value) if saved else value


def _texts(value: object) -> Iterator[str]:
    parts = [value]
    while parts:
        if isinstance(part := parts.pop(), str | os.PathLike):
            yield os.fspath(part)
        elif isinstance(part, Mapping | list | tuple):
            parts += part.values() if isinstance(part, Mapping) else part
