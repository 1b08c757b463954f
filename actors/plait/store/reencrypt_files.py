"""Files under the key that writes. A rotation rewrites rows; only a plain blob is written anew."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Final

from plait.protocol.errors import UnknownFile
from plait.store.database import Query, Transaction, execute
from plait.store.file_store import FileStore, Stored
from plait.store.file_uses import Saved
from plait.store.keyring import admit
from plait.store.store import Store

_PAGE: Final = 500


async def rewrite_rows(store: Store) -> int:
    cipher, count = store.cipher, 0
    async for id, data in _rows(store):
        if not cipher.is_current(data):
            fresh = Saved.read(id, data, cipher).pack(cipher)
            await execute(store.database, "rewrite_file", fresh, data, id)
            count += 1
    return count


async def encrypt_blobs(store: Store, files: FileStore) -> int:
    """Those that were saved before the log had a key. Returns how many."""
    count = 0
    async for id, data in _rows(store):
        if Saved.read(id, data, store.cipher).key is None:
            with suppress(UnknownFile):  # it was erased meanwhile
                old = await files.find(id)
                describe = partial(replace, old.saved.file)
                await files.write(files.stream(id), describe, partial(_swap, store, old))
                count += 1
    await files.delete_condemned()
    return count


async def _rows(store: Store) -> AsyncIterator[tuple[str, bytes]]:
    id = ""
    while page := await store.database.fetch("scan_files", _PAGE, id):
        for id, data in page:
            yield id, data


def _swap(store: Store, old: Stored, blob: str, saved: Saved) -> Transaction[None]:
    """The file keeps its row, for whose lock a commit may be waiting."""
    yield from admit(store.cipher)
    for (place,) in (yield Query("take_unfinished_blob", [blob])):
        swapped = yield Query("swap_blob", [old.blob, blob, place, saved.pack(store.cipher)])
        unwanted = (old.blob, old.place) if swapped else (blob, place)
        yield Query("condemn_unfinished_blob", [*unwanted, b""])
