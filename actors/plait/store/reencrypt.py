"""Bringing every stored value under the key that writes, while workers go on."""

from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, Final

from plait.protocol.errors import Conflict, InvalidSetting, UnreadableLog
from plait.protocol.names import root_of
from plait.store.database import Each, Query, Records, Transaction
from plait.store.encryption.cipher import Cipher, MissingKey
from plait.store.keyring import admit
from plait.store.reencrypt_files import rewrite_rows
from plait.store.store import Store

MAX_ROWS: Final = 500
MAX_BYTES: Final = 8 << 20
# Each table, and a primary key that is before all of its rows.
_TABLES: Final = {"events": ("", 0), "checkpoints": ("",), "chunks": ("", 0, 0)}


async def reencrypt(store: Store, progress: Callable[[int], None] = lambda count: None) -> int:
    """Returns how many values it rewrote. It can be stopped at any point, and run again."""
    cipher = store.cipher
    if cipher.writing is None:
        raise InvalidSetting(
            "There is no key to encrypt with. Make one with `plait encryption new FILE`, and point "
            "PLAIT_ENCRYPTION_KEY or --encryption-key at it."
        )
    key, retired = await store.database.transact(partial(_retire_others, cipher))
    count, damaged = 0, None
    for table in _TABLES:
        async for stale in _stale_pages(store, table):
            rows = []
            for _, old, *place in stale:
                try:
                    rows.append((cipher.encrypt(cipher.decrypt(old)), old, *place))
                except (UnreadableLog, MissingKey):
                    damaged = damaged or place[0]
            await store.database.transact(partial(_rewrite, table, rows))
            progress(count := count + len(rows))
    count += await rewrite_rows(store)
    if damaged:
        raise UnreadableLog(
            f"A value of run {damaged!r} does not decrypt, so the old keys are still needed. "
            "Restore or erase that run, and run `plait reencrypt` again."
        )
    await store.database.transact(partial(_release, key, retired))
    return count


def _retire_others(cipher: Cipher) -> Transaction[tuple[str | None, set[str]]]:
    """Once this commits, nothing lands in plain or under an old key, so one pass is enough."""
    yield Query("await_keyring_readers")
    yield from admit(cipher)
    [[needed, retired]] = yield Query("lock_keyring")
    others = {*needed.split(), *retired.split()} - {cipher.writing}
    yield Query("write_keyring", [needed, " ".join(sorted(others))])
    return cipher.writing, others


async def _stale_pages(store: Store, table: str) -> AsyncIterator[Records]:
    scan, is_current = partial(store.database.fetch, f"scan_{table}"), store.cipher.is_current
    after: Sequence[Any] = _TABLES[table]
    while page := await scan(MAX_ROWS, False, *after):
        if not all(is_current(row[1]) for row in page):
            fitting = sum(total <= MAX_BYTES for total in accumulate(row[0] for row in page))
            if not (page := await scan(max(1, fitting), True, *after)):
                return
            yield [row for row in page if not is_current(row[1])]
        after = page[-1][2:]


def _rewrite(table: str, rows: Records) -> Transaction[None]:
    # The locks that an erasure takes, in the same order, so the two cannot deadlock.
    yield Query("lock_runs", [sorted({root_of(row[2]) for row in rows})])
    yield Each(f"rewrite_{table}", rows)


def _release(key: str | None, old: set[str]) -> Transaction[None]:
    [[needed, retired]] = yield Query("lock_keyring")
    if key in retired.split():
        raise Conflict("Another `plait reencrypt` has begun with another key. Let that one finish.")
    yield Query("write_keyring", [" ".join(id for id in needed.split() if id not in old), retired])
