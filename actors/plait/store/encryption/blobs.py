"""Encryption of a blob, chunk by chunk, under a key of its own.

That key is kept in the file's row, under the log's key, so a rotation rewrites no blob. It is used
for one blob only, so a chunk's number can be its nonce, which also keeps the chunks in order.
"""

from collections.abc import AsyncGenerator, AsyncIterable
from typing import Final

from plait.store.blobs.chunks import CHUNK, in_chunks

_TAG: Final = 16


async def encrypt(key: bytes, chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    """All chunks but the last must be whole."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    cipher, number = AESGCM(key), 0
    async for chunk in chunks:
        yield cipher.encrypt(number.to_bytes(12), chunk, None)
        number += 1


async def decrypt(key: bytes, pieces: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    """It ends before a chunk that is damaged, which the file's digest then shows."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    cipher, number = AESGCM(key), 0
    async for chunk in in_chunks(pieces, CHUNK + _TAG):
        try:
            yield cipher.decrypt(number.to_bytes(12), chunk, None)
        except InvalidTag:
            return
        number += 1
