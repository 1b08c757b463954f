"""Saving files, reading them, and deleting those that no run uses.

A blob has a row before its first byte is written, and keeps it until its last is deleted. So
whatever a crash leaves behind is known to the log, and is collected.
"""

import asyncio
import mimetypes
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection
from contextlib import aclosing, suppress
from functools import partial
from hashlib import sha256
from typing import Final, NamedTuple

from plait.diagnostics import logger
from plait.protocol.errors import FileTooLarge, PlaitError, Unavailable, UnreadableLog
from plait.protocol.files import PREFIX, File, FileRef, as_file, check_description, check_id
from plait.protocol.names import root_of
from plait.protocol.values import amount
from plait.settings import Settings
from plait.store.blobs import make_place
from plait.store.blobs.base import Place
from plait.store.blobs.chunks import CHUNK, Content, in_chunks, name_of, pieces_of, size_of
from plait.store.blobs.table import Table
from plait.store.database import Query, Transaction, execute
from plait.store.encryption import blobs
from plait.store.encryption.key_file import new_key
from plait.store.file_uses import GRACE, Saved, finish_blob, unknown_file
from plait.store.keyring import admit
from plait.store.store import Store

_COLLECT_EVERY: Final = 60.0
_OFFICE: Final = "application/vnd.openxmlformats-officedocument"
# What a model can be shown, and Python knows only in some versions or on some systems.
_TYPES: Final = {
    **dict.fromkeys([".md", ".markdown"], "text/markdown"),
    **dict.fromkeys([".yaml", ".yml"], "application/yaml"),
    **dict.fromkeys([".log", ".ini", ".toml", ".sql", ".jsonl", ".ndjson"], "text/plain"),
    ".csv": "text/csv",  # which Windows calls a workbook, where Excel is installed
    ".jfif": "image/jpeg",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
}


class Stored(NamedTuple):
    blob: str
    place: str
    saved: Saved


Finish = Callable[[str, Saved], Transaction[None]]
"""It gives a blob that is whole its file's id."""


class FileStore:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self.limit = store, settings.max_file
        self._table = Table(store.database)
        self._place: Place = self._table
        if settings.files and settings.files != "database":
            self._place = make_place(settings.files, settings.namespace)

    def close(self) -> None:
        self._place.close()

    async def save(
        self,
        content: Content,
        name: str | None = None,
        media_type: str | None = None,
        run: str | None = None,
    ) -> File:
        """`run` is the one whose step saves it."""
        name = (name_of(content) or "file") if name is None else name
        if media_type is None:
            media_type = _guess_type(name)
        check_description(name, media_type)
        self.check_size(size_of(content) or 0)
        id = PREFIX + os.urandom(16).hex()
        describe = partial(File, id=id, name=name, media_type=media_type)
        return await self.write(
            content, describe, partial(finish_blob, self._store.cipher), run, self.limit
        )

    def check_size(self, size: int) -> None:
        if size > self.limit:
            raise FileTooLarge(
                f"The file is larger than the limit of {amount(self.limit)}. "
                "Save a smaller one, or raise PLAIT_MAX_FILE."
            )

    async def write(
        self,
        content: Content,
        describe: Callable[..., File],
        finish: Finish,
        run: str | None = None,
        limit: int | None = None,
    ) -> File:
        """Write a blob. `describe` is given its `size` and `sha256`."""
        database, blob, digest, size = self._store.database, os.urandom(16).hex(), sha256(), 0
        key = new_key() if self._store.cipher.writing else None

        async def measured(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
            nonlocal size
            async for chunk in chunks:
                size += len(chunk)
                if limit:
                    self.check_size(size)
                digest.update(chunk)
                yield chunk

        def begin() -> Transaction[None]:
            yield from admit(self._store.cipher)  # or else plain bytes could reach a keyed log
            yield Query("begin_blob", [blob, self._place.url, run and root_of(run), GRACE, b""])

        await database.transact(begin)
        try:
            async with aclosing(pieces_of(content)) as pieces:
                chunks = measured(in_chunks(pieces, CHUNK))
                await self._place.put(blob, blobs.encrypt(key, chunks) if key else chunks)
            file = describe(size=size, sha256=digest.hexdigest())
            await database.transact(partial(finish, blob, Saved(file, key)))
        except Exception:
            await self.discard(blob)
            raise
        return file

    async def discard(self, blob: str) -> None:
        """Delete a blob that this process wrote, unless it has become a file's."""
        url = self._place.url
        with suppress(PlaitError):  # it is then collected
            if await execute(self._store.database, "condemn_unfinished_blob", blob, url, b""):
                await self._delete(blob, url)

    async def find(self, ref: FileRef) -> Stored:
        if isinstance(ref, str):
            check_id(ref)
        given = ref if isinstance(ref, str) else as_file(ref)
        id = given if isinstance(given, str) else given.id
        for blob, place, data in await self._store.database.fetch("read_file", id):
            saved = Saved.read(id, data, self._store.cipher)
            if isinstance(given, File):
                saved.check(given)
            return Stored(blob, place, saved)
        raise unknown_file(given)

    async def read(self, ref: FileRef) -> bytes:
        return b"".join([chunk async for chunk in self.stream(ref)])

    async def stream(self, ref: FileRef) -> AsyncGenerator[bytes, None]:
        """The last chunk is held back until the digest is seen to match."""
        stored = await self.find(ref)
        (file, key), digest, size, held = stored.saved, sha256(), 0, b""
        async with aclosing(self._place_of(stored.place).get(stored.blob)) as pieces:
            async for chunk in blobs.decrypt(key, pieces) if key else pieces:
                digest.update(chunk)
                if (size := size + len(chunk)) > file.size:
                    break
                if held:
                    yield held
                held = chunk
        if digest.hexdigest() != file.sha256:
            raise await self._why_unreadable(stored)
        if held:
            yield held

    async def collect(self) -> None:
        """Delete the files that no run has used in time, and whatever a crash has left."""
        if await self._store.database.fetch("find_expired_blobs"):
            await execute(self._store.database, "condemn_expired_blobs", b"")
            await self.delete_condemned()

    async def collect_if_possible(self) -> None:
        """A place that is away must not make a router unhealthy. The next turn tries again."""
        try:
            await self.collect()
        except PlaitError as error:
            logger().warning("unused files were not deleted", error=str(error))

    async def collect_now_and_then(self) -> None:
        await self.collect_if_possible()
        await asyncio.sleep(_COLLECT_EVERY)

    async def delete_condemned(self, roots: Collection[str] | None = None) -> None:
        """With `roots`, only those of these runs, and it is an error if one is out of reach."""
        elsewhere = None
        for blob, place, run in await self._store.database.fetch("list_condemned_blobs"):
            if (roots is None or run in roots) and not await self._delete(blob, place):
                elsewhere = place
        if elsewhere and roots is not None:
            raise Unavailable(f"Files are kept in {elsewhere}. Set PLAIT_FILES to that.")

    async def _delete(self, blob: str, url: str) -> bool:
        place = self._place_of(url)
        # A folder may have another path on this machine, and then only finding the blob tells.
        if gone := await place.delete(blob) or place.url == url:
            await execute(self._store.database, "forget_blob", blob)
        return gone

    def _place_of(self, url: str) -> Place:
        """Never one that only the log names: a copy of a log must not delete the original's."""
        return self._table if url == self._table.url else self._place

    async def _why_unreadable(self, stored: Stored) -> PlaitError:
        file = stored.saved.file
        if (await self.find(file)).blob != stored.blob:  # which raises, if it was erased meanwhile
            return Unavailable(f"The file {file.id} was encrypted while it was read. Read again.")
        if self._place_of(stored.place).url != stored.place:
            return Unavailable(
                f"The file {file.id} was saved in {stored.place}, and this process does not find "
                "it whole. Set PLAIT_FILES to that place, or to a copy of it."
            )
        return UnreadableLog(
            f"The bytes of file {file.id} are missing, or do not match its digest. Restore the "
            f"blob {stored.blob} from a backup."
        )


def _guess_type(name: object) -> str:
    suffix = os.path.splitext(name)[1].lower() if isinstance(name, str) else ""
    guess = _TYPES.get(suffix) or mimetypes.guess_type(f"file{suffix}", strict=False)[0]
    return guess or "application/octet-stream"
