"""A lock around each SQLite write, which also covers the checkpoint that follows a commit.

Most SQLite builds before 3.51.3 can corrupt a WAL database when one connection writes while
another checkpoints. SQLite's own lock does not keep those two apart; this one does. Where there
is no `flock`, the log uses a rollback journal, which has no checkpoints.
"""

import os
import sys
import threading
import time
from pathlib import Path
from typing import Final

from plait.protocol.errors import InvalidSetting, Unavailable

if sys.platform != "win32":
    import fcntl

PATIENCE: Final = 10.0


class WriteLock:
    journal_mode: Final = "TRUNCATE" if sys.platform == "win32" else "WAL"

    def __init__(self, database: Path) -> None:
        self._path = f"{database.resolve()}-lock"
        self._file: int | None = None
        self._among_threads = threading.Lock()

    def __enter__(self) -> None:
        give_up, pause = time.monotonic() + PATIENCE, 0.0001
        while not self.try_acquire():
            if time.monotonic() > give_up:
                raise Unavailable(
                    f"Another process has held {self._path} for {PATIENCE:g} s. Is it frozen?"
                )
            time.sleep(pause)
            pause = min(pause * 2, 0.002)

    def __exit__(self, *_: object) -> None:
        self.release()

    def try_acquire(self) -> bool:
        if not self._among_threads.acquire(blocking=False):
            return False
        try:
            if sys.platform != "win32":
                fcntl.flock(self._open(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BaseException as error:
            self._among_threads.release()
            if isinstance(error, BlockingIOError):
                return False
            raise
        return True

    def release(self) -> None:
        if sys.platform != "win32":
            fcntl.flock(self._open(), fcntl.LOCK_UN)
        self._among_threads.release()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _open(self) -> int:
        if self._file is None:
            try:
                self._file = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o666)
            except OSError as error:
                raise InvalidSetting(
                    f"{self._path} cannot be made: {error.strerror}. The log's folder must be "
                    "writable."
                ) from None
        return self._file
