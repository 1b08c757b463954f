"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from plait.core.errors import InvalidValue


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Until the block ends well, whatever was at `path` stays."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".plait-{secrets.token_hex(6)}.part")
    try:
        with draft.open("x", encoding="ascii", newline="\n") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InvalidValue(f"{path} cannot be written: {error.strerror}. Check the path.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
