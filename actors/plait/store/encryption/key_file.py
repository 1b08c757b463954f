"""A file of encryption keys, one on a line. No error quotes its text, or a name that may be one."""

import os
import re
import tempfile
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Final

from plait.protocol.errors import InvalidSetting
from plait.store.files import sync_folder

_PREFIX: Final = "plait-key-"
_LINE: Final = re.compile(_PREFIX.encode() + rb"([0-9a-f]{64})")
_LARGEST: Final = 1 << 16


def new_key() -> bytes:
    return os.urandom(32)


def key_id(key: bytes) -> str:
    return sha256(b"plait encryption key id\0" + key).hexdigest()[:16]


def read_keys(path: str) -> list[bytes]:
    try:
        with _file(path).open("rb") as file:
            lines = file.read(_LARGEST).removeprefix(b"\xef\xbb\xbf").splitlines()
    except OSError as error:
        raise InvalidSetting(
            f"The encryption key's file cannot be read: {error.strerror}. Check its path "
            "(PLAIT_ENCRYPTION_KEY), or make one with `plait encryption new FILE`."
        ) from None
    keys = []
    for number, line in enumerate(lines, 1):
        if text := line.partition(b"#")[0].strip():
            if not (found := _LINE.fullmatch(text)):
                raise InvalidSetting(
                    f"Line {number} of {path} is not an encryption key. "
                    "Use a file that `plait encryption new` made."
                )
            keys.append(bytes.fromhex(found[1].decode()))
    if not keys:
        raise InvalidSetting(f"{path} holds no key. Use a file that `plait encryption new` made.")
    return list(dict.fromkeys(keys))


def write_keys(path: str, keys: Sequence[bytes], *, replace: bool) -> None:
    """Whole or not at all, on the disk before it returns, and for its owner alone."""
    target = Path(os.path.realpath(_file(path)))
    lines = ["# Plait's encryption keys. The first writes, and all read. Keep a copy."]
    lines += [f"{_PREFIX}{key.hex()}  # id {key_id(key)}" for key in keys]
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".plait-") as folder:
            draft = Path(folder, "keys")
            draft.touch(0o600)
            with draft.open("w", encoding="ascii") as file:
                file.write("\n".join(lines) + "\n")
                file.flush()
                os.fsync(file.fileno())
            (os.replace if replace else os.link)(draft, target)
        sync_folder(target.parent)
    except FileExistsError:
        raise InvalidSetting(
            f"{path} exists, and is left alone. `plait encryption add` adds a key to it."
        ) from None
    except OSError as error:
        raise InvalidSetting(
            f"{path} cannot be written: {error.strerror}. Check its folder."
        ) from None


def _file(path: str) -> Path:
    if _LINE.search(os.fsencode(path)) or not path.isprintable():
        raise InvalidSetting("The encryption key must be the name of a file, not the key itself.")
    return Path(os.path.expanduser(path))
