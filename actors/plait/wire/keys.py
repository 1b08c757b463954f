"""Signing keys, as PEM files."""

from pathlib import Path
from typing import Any, Final

from plait.core.errors import InvalidSetting, InvalidValue
from plait.core.text import decode_text

_LARGEST: Final = 1 << 16


class SigningKey:
    def __init__(self, path: str) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        key = _read_key(path, "The signing key (PLAIT_SIGNING_KEY)")
        if not isinstance(key, Ed25519PrivateKey):
            raise InvalidSetting(
                f"{path} is not an Ed25519 private key. Use the .pem file of `plait keygen`."
            )
        self._key, self.public = key, key.public_key().public_bytes_raw()

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)


def public_key(path: str) -> bytes:
    from cryptography.hazmat.primitives.asymmetric import ed25519

    key = _read_key(path, "The key")
    key = key.public_key() if isinstance(key, ed25519.Ed25519PrivateKey) else key
    if not isinstance(key, ed25519.Ed25519PublicKey):
        raise InvalidSetting(f"{path} is not an Ed25519 key. Use the .pub file of `plait keygen`.")
    return key.public_bytes_raw()


def _read_key(path: str, what: str) -> Any:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    if "-----BEGIN" in path:
        raise InvalidSetting(f"{what} must be the name of a PEM file, not the key itself.")
    try:
        with Path(path).expanduser().open("rb") as file:
            lines = [line.strip() for line in decode_text(file.read(_LARGEST)).splitlines()]
        pem = "\n".join(filter(None, lines)).encode()
        if b"PRIVATE KEY" in pem:
            return serialization.load_pem_private_key(pem, password=None)
        return serialization.load_pem_public_key(pem)
    except OSError as error:
        raise InvalidSetting(f"{what} cannot be read: {error.strerror}. Check the path.") from None
    except (InvalidValue, ValueError, TypeError, UnsupportedAlgorithm):
        raise InvalidSetting(
            f"{path} is not a key in PEM form without a password. `plait keygen` makes one."
        ) from None
