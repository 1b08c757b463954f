"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from plait.protocol.errors import InvalidValue
from plait.store.files import sync_folder


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Until the block ends well, whatever was at `path` stays. A new file is its owner's alone."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".plait-{secrets.token_hex(6)}.part")
    try:
        if target.is_dir():
            raise InvalidValue(f"{path} is a folder. Name a file.")
        with open(draft, "x", encoding="ascii", newline="\n", opener=_private) as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
        sync_folder(target.parent)
    except OSError as error:
        raise unwritable(path, error) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def unwritable(path: Path, error: OSError) -> InvalidValue:
    return InvalidValue(f"{path} cannot be written: {error.strerror}. Mend that, and try again.")


def _private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)
