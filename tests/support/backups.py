"""Backing a log up and restoring it, with the tools that the manual names."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from plait.store import sqlite_path
from scripts.servers import POSTGRES
from scripts.servers.programs import locate
from tests.support.backends import Backend


def back_up(backend: Backend, to: Path) -> None:
    if path := sqlite_path(backend.log):
        with closing(sqlite3.connect(path)) as log, closing(sqlite3.connect(to)) as copy:
            log.backup(copy)
    else:
        _run("pg_dump", f"--schema=plait_{backend.namespace}", "-f", str(to), backend.log)


def restore(backend: Backend, backup: Path) -> None:
    if path := sqlite_path(backend.log):
        for suffix in "-wal", "-shm":
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        shutil.copyfile(backup, path)
    else:
        drop = f"DROP SCHEMA plait_{backend.namespace} CASCADE"
        _run(
            "psql", "-X", "-1", "-v", "ON_ERROR_STOP=1", "-c", drop, "-f", str(backup), backend.log
        )


def _run(program: str, *arguments: str) -> None:
    found = shutil.which(program, path=locate(POSTGRES).parent)
    done = subprocess.run([found, *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
