"""Encryption of stored values: 0xc1, a format, the key's id, a nonce, then AES-256-GCM-SIV.

No msgpack begins with 0xc1, so plain and encrypted values can share a log. GCM-SIV stays safe with
random nonces far beyond the 2**32 messages that plain GCM allows.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from typing import Any, Final

from plait.protocol.errors import InvalidSetting, UnreadableLog
from plait.store.encryption.key_file import key_id, read_keys

_MARK: Final = b"\xc1"
_FORMAT: Final = b"\x01"
_HEADER: Final = 10
_NONCE: Final = 12


class MissingKey(InvalidSetting):
    """The fault of this process and not of the data, so the work is left for another."""

    def __init__(self, id: str) -> None:
        super().__init__(
            f"The log is encrypted, and this process lacks its key {id}. Point "
            "PLAIT_ENCRYPTION_KEY or --encryption-key at a key file that holds it."
        )


class Cipher:
    """Until it has loaded a key file, it leaves values as they are."""

    def __init__(self) -> None:
        self._path: str | None = None
        self._keys: dict[str, Any] = {}
        self._retired: frozenset[str] = frozenset()
        self.writing: str | None = None  # the id of the key that encrypts

    def load(self, path: str) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

        self._keys = self._keys | {key_id(key): AESGCMSIV(key) for key in read_keys(path)}
        self._path, self.writing = path, self.writing or next(iter(self._keys))

    def follow(self, needed: Collection[str], retired: Collection[str]) -> None:
        """Insist on the keys that the log needs, and write with none that it has retired."""
        for id in needed:
            self._key(id)
        self._retired = self._retired.union(retired)
        if self.writing in self._retired:
            self.writing = next((id for id in needed if id not in self._retired), self.writing)

    def encrypt(self, value: bytes) -> bytes:
        if not value or (id := self.writing) is None:
            return value
        header, nonce = _header(id), os.urandom(_NONCE)
        return b"".join((header, nonce, self._keys[id].encrypt(nonce, value, header)))

    def decrypt(self, value: bytes) -> bytes:
        if value[:1] != _MARK:
            return value
        from cryptography.exceptions import InvalidTag

        header, body = value[:_HEADER], memoryview(value)[_HEADER:]
        if len(body) > _NONCE and header[1:2] == _FORMAT:
            key = self._key(header[2:].hex())
            with suppress(InvalidTag):
                return bytes(key.decrypt(body[:_NONCE], body[_NONCE:], header))
        raise UnreadableLog(
            "An encrypted value is damaged, or comes from a newer Plait. "
            "Upgrade Plait, or restore the log from a backup."
        )

    def is_current(self, value: bytes) -> bool:
        """Whether it is as `encrypt` would leave it. Its first bytes are enough."""
        return not value or self.writing is None or value.startswith(_header(self.writing))

    def _key(self, id: str) -> Any:
        if id not in self._keys and self._path:
            with suppress(InvalidSetting):
                self.load(self._path)  # a rotation may have added it
        if id not in self._keys:
            raise MissingKey(id)
        return self._keys[id]


def _header(id: str) -> bytes:
    return _MARK + _FORMAT + bytes.fromhex(id)
