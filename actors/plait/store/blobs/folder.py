"""Blobs in a folder, which every process of the log must see."""

import os
from asyncio import to_thread
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from plait.protocol.errors import Unavailable
from plait.store.blobs.chunks import CHUNK
from plait.store.files import sync_folder


class Folder:
    def __init__(self, root: Path, namespace: str) -> None:
        self.url, self._root, self._namespace = root.as_uri(), root, namespace

    async def put(self, blob: str, chunks: AsyncIterator[bytes]) -> None:
        path = self._path(blob)
        with self._reaching():
            file = await to_thread(_create, path)
        with file:
            async for chunk in chunks:  # whose errors are the source's, and not the folder's
                with self._reaching():
                    await to_thread(_write, file, chunk)
            with self._reaching():
                await to_thread(_sync, file, path)

    async def get(self, blob: str) -> AsyncGenerator[bytes, None]:
        with self._reaching():
            try:
                file = await to_thread(self._path(blob).open, "rb")
            except FileNotFoundError:
                return
            with file:
                while chunk := await to_thread(file.read, CHUNK):
                    yield chunk

    async def delete(self, blob: str) -> bool:
        with self._reaching():
            return await to_thread(self._delete, self._path(blob))

    def close(self) -> None:
        pass

    def _delete(self, path: Path) -> bool:
        (self._root / self._namespace).stat()  # a disk that is not mounted may well have the blob
        try:
            path.unlink()
        except FileNotFoundError:
            return False
        sync_folder(path.parent)
        return True

    def _path(self, blob: str) -> Path:
        return self._root / self._namespace / blob[:2] / blob

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(
                f"The folder for files, {self._root}, cannot be used: {error.strerror}. "
                "Check PLAIT_FILES, and the folder's permissions and free space."
            ) from None


def _create(path: Path) -> BinaryIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("xb")


def _write(file: BinaryIO, chunk: bytes) -> None:
    file.write(chunk)
    file.flush()


def _sync(file: BinaryIO, path: Path) -> None:
    os.fsync(file.fileno())
    for folder in path.parents[:3]:  # any of which may be new
        sync_folder(folder)
