"""Bytes on their way to a blob or from one, a chunk at a time."""

import os
from asyncio import to_thread, wrap_future
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, Final

from plait.protocol.errors import InvalidValue

CHUNK: Final = 1 << 20

_Bytes = bytes | bytearray | memoryview
Content = _Bytes | str | os.PathLike[str] | BinaryIO | Iterable[bytes] | AsyncIterable[bytes]
"""What can be saved. Text is a path."""


def name_of(content: Content) -> str | None:
    path = content if isinstance(content, str | os.PathLike) else getattr(content, "name", None)
    if not isinstance(path, str | os.PathLike):
        return None
    return os.path.basename(path).encode(errors="replace").decode()[-255:]


def size_of(content: Content) -> int | None:
    """If it can be known without reading."""
    if isinstance(content, _Bytes):
        return memoryview(content).nbytes
    if isinstance(content, str | os.PathLike):
        try:
            return os.path.getsize(content)
        except (OSError, ValueError) as error:
            raise _unreadable(content, error) from None
    with suppress(AttributeError, OSError, ValueError):
        file: Any = content
        return int(os.fstat(file.fileno()).st_size - file.tell())
    return None


async def pieces_of(content: Content) -> AsyncGenerator[_Bytes, None]:
    """Whatever may block is read on a thread."""
    if isinstance(content, _Bytes):
        yield _bytes(content)
    elif isinstance(content, AsyncIterable):
        async for piece in content:
            yield _bytes(piece)
    elif isinstance(content, str | os.PathLike):
        try:
            with await to_thread(open, content, "rb") as file:
                while piece := await to_thread(file.read, CHUNK):
                    yield piece
        except OSError as error:
            raise _unreadable(content, error) from None
    else:
        # A thread of its own, since it may be waiting for another file, which needs a shared one.
        pieces, thread = _iterate(content), ThreadPoolExecutor(1, "plait-save")
        try:
            while piece := await wrap_future(thread.submit(_gather, pieces)):
                yield piece
        finally:
            thread.shutdown(wait=False)


async def in_chunks(pieces: AsyncIterable[_Bytes], size: int) -> AsyncGenerator[bytes, None]:
    """All but the last are of this size, and none is empty."""
    held = bytearray()
    async for piece in pieces:
        rest = memoryview(piece)
        while len(rest) >= (room := size - len(held)):
            yield b"".join((held, rest[:room]))
            held, rest = bytearray(), rest[room:]
        held += rest
    if held:
        yield bytes(held)


def _iterate(content: Any) -> Iterator[Any]:
    if hasattr(content, "read"):  # which would otherwise give lines, of any length
        return _read(content)
    if isinstance(content, Iterable) and not isinstance(content, Mapping):
        return iter(content)
    raise InvalidValue(
        f"A {type(content).__name__} cannot be saved. Give bytes, a path, a binary file that is "
        "open, or an iterable of bytes."
    )


def _read(file: Any) -> Iterator[Any]:
    if (first := file.read(CHUNK)) != b"":
        yield first
        yield from iter(partial(file.read, CHUNK), b"")
        return
    with suppress(AttributeError, OSError):  # not every file can tell
        if file.tell():
            raise InvalidValue("This open file is at its end. Call its seek(0) before you save it.")


def _gather(pieces: Iterator[Any]) -> bytes:
    held = bytearray()
    for piece in pieces:
        held += _bytes(piece)
        if len(held) >= CHUNK:
            break
    return bytes(held)


def _bytes(piece: object) -> _Bytes:
    if not isinstance(piece, _Bytes):
        raise InvalidValue(
            f"A file is made of bytes, and this gave a {type(piece).__name__}. "
            "Encode text, and open a file with 'rb'."
        )
    return piece.tobytes() if isinstance(piece, memoryview) else piece


def _unreadable(path: str | os.PathLike[str], error: Exception) -> InvalidValue:
    why = getattr(error, "strerror", None) or error
    return InvalidValue(
        f"The path {os.fspath(path)!r:.200} cannot be read: {why}. To save text itself, encode it."
    )
