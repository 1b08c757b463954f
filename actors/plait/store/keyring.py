"""The log's note of its keys, by id. Whoever lacks one that it needs may not write."""

from plait.store.database import Database, Query, Transaction
from plait.store.encryption.cipher import Cipher


def admit(cipher: Cipher, needed: str | None = None) -> Transaction[None]:
    """Part of every transaction that stores what `cipher` encrypts, and before it encrypts.

    `needed` saves a query, if this transaction has read that column and found it empty.
    """
    if needed == "" and cipher.writing is None:
        return
    [[needed, retired]] = yield Query("read_keyring")
    cipher.follow(needed.split(), retired.split())
    if cipher.writing and cipher.writing not in needed.split():
        # Under the lock, since another process may be bringing another first key.
        [[needed, retired]] = yield Query("lock_keyring")
        cipher.follow(needed.split(), retired.split())
        ids = dict.fromkeys([*needed.split(), cipher.writing])
        yield Query("write_keyring", [" ".join(ids), retired])


async def spent_keys(database: Database) -> set[str]:
    """The ids of those that no value is under, nor ever will be."""
    [[needed, retired]] = await database.fetch("read_keyring")
    return set(retired.split()) - set(needed.split())
