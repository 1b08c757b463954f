"""Finding the server programs, and installing them when they are missing."""

import fcntl
import os
import pwd
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from glob import glob
from pathlib import Path
from typing import Any

from .base import POSTGRES, RABBITMQ, S3, Kind, NoServer

IS_ROOT = os.geteuid() == 0
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plait/servers"
# Root installs here, since PostgreSQL runs as another user, who cannot enter root's home.
ROOT_CACHE = Path("/var/cache/plait/servers")
SYSTEM_FOLDERS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/lib/rabbitmq/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/opt/homebrew/opt/rabbitmq/sbin",
)


def unprivileged() -> dict[str, Any]:
    """Arguments for `subprocess` that drop root, which PostgreSQL refuses to run as."""
    if not IS_ROOT:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@cache
def locate(kind: Kind) -> Path:
    """The server's main program."""
    with open(__file__) as lock:  # parallel test workers must not all install it
        fcntl.flock(lock, fcntl.LOCK_EX)
        if program := _installed(kind):
            return program
        for commands in _installers(kind):
            print(f"Installing {kind.name} with {commands[0][0]}", file=sys.stderr)
            if all(map(_succeeds, commands)) and (program := _installed(kind)):
                return program
    if kind is S3:
        raise NoServer(
            f"There is no MinIO to use. Put minio or micromamba on PATH, or set {kind.variable} to "
            "s3://KEY:SECRET@BUCKET?endpoint=URL."
        )
    raise NoServer(
        f"There is no {kind.name} to use. Any one of these will do:\n"
        f"  - set {kind.variable} to the {kind.schemes[0]} URL of a running server\n"
        "    (tests that restart a server still need one of the other ways)\n"
        "  - start a Docker engine\n"
        f"  - install the package {kind.package}\n"
        "  - put micromamba on PATH, or run as root with apt, to have it installed for you"
    )


def _installed(kind: Kind) -> Path | None:
    folders = [*os.get_exec_path(), USER_CACHE / "bin", ROOT_CACHE / "bin"]
    for pattern in SYSTEM_FOLDERS:
        folders += sorted(glob(pattern), reverse=True)
    usable = {POSTGRES: _postgres_in, RABBITMQ: _rabbitmq_in, S3: _minio_in}[kind]
    return next(filter(None, (usable(Path(folder)) for folder in folders)), None)


def _postgres_in(folder: Path) -> Path | None:
    program = folder / "postgres"
    try:
        subprocess.run([program, "-V"], capture_output=True, check=True, cwd="/", **unprivileged())
    except (OSError, subprocess.CalledProcessError):
        return None
    return program.resolve()


def _rabbitmq_in(folder: Path) -> Path | None:
    program = folder / "rabbitmq-server"
    if not os.access(program, os.X_OK):
        return None
    # Packages put a wrapper on PATH that insists on the system's user and data folder.
    inner = [folder.parent / "lib/rabbitmq" / name / program.name for name in ("sbin", "bin")]
    return next((path for path in inner if path.exists()), program)


def _minio_in(folder: Path) -> Path | None:
    return folder / "minio" if os.access(folder / "minio", os.X_OK) else None


def _installers(kind: Kind) -> Iterator[list[list[str]]]:
    if shutil.which("micromamba"):
        prefix = ROOT_CACHE if IS_ROOT else USER_CACHE
        verb = "install" if (prefix / "conda-meta").exists() else "create"
        channel = ["--override-channels", "-c", "conda-forge"]
        yield [["micromamba", verb, "-qy", "-p", str(prefix), *channel, kind.package]]
    if kind is not S3 and IS_ROOT and shutil.which("apt-get"):
        install = ["apt-get", "install", "-qy", "--no-install-recommends", kind.package]
        yield [["apt-get", "update", "-q"], install]


def _succeeds(command: list[str]) -> bool:
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=2).returncode == 0
