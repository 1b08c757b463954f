"""A disk that can be filled: a small tmpfs or, where mounting is not allowed, a file-size limit."""

import errno
import resource
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.campaign.fleet import Fleet

SIZE = 32 << 20
LIMIT = 256 << 10  # less than SQLite's files need, and more than the bank's and the workers' do


@contextmanager
def small_disk(folder: Path) -> Iterator[Path]:
    folder.mkdir()
    if shutil.which("mount"):
        command = ["mount", "-t", "tmpfs", "-o", f"size={SIZE}", "tmpfs", folder]
        subprocess.run(command, capture_output=True)
    try:
        yield folder
    finally:
        if folder.is_mount():
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk: Path, fleet: Fleet) -> Iterator[None]:
    if not disk.is_mount():
        _limit(fleet, LIMIT)
        yield
        _limit(fleet, resource.getrlimit(resource.RLIMIT_FSIZE)[0])
        return
    try:
        (disk / "filler").write_bytes(bytes(SIZE))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    yield
    (disk / "filler").unlink()


def _limit(fleet: Fleet, size: int) -> None:
    hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    for member in fleet.members:
        resource.prlimit(member.pid, resource.RLIMIT_FSIZE, (size, hard))
