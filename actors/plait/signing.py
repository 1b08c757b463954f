"""Signing keys, as PEM files."""

import os
from pathlib import Path
from typing import Any, Final

from plait.protocol.errors import InvalidSetting, InvalidValue
from plait.text import decode_text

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


def write_keys(name: str) -> tuple[Path, Path]:
    """A new pair, as NAME.pem, which only its owner can read, and NAME.pub."""
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, pem = Ed25519PrivateKey.generate(), forms.Encoding.PEM
    secret = key.private_bytes(pem, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    public = key.public_key().public_bytes(pem, forms.PublicFormat.SubjectPublicKeyInfo)
    stem = os.path.expanduser(name).removesuffix(".pem").removesuffix(".pub")
    if not os.path.basename(stem):
        raise InvalidSetting("The keys need a name, as in `plait keygen -o audit`.")
    made: list[Path] = []
    for suffix, data, mode in ((".pem", secret, 0o600), (".pub", public, 0o644)):
        path = Path(stem + suffix)
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                made.append(path)
                file.write(data)
        except OSError as error:
            for each in made:
                each.unlink()
            if isinstance(error, FileExistsError):
                raise InvalidSetting(f"{path} exists, and is kept. Choose another name.") from None
            raise InvalidSetting(f"{path} cannot be written: {error.strerror}.") from None
    return made[0], made[1]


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
