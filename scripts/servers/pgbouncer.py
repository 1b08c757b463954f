"""PgBouncer in transaction mode, in front of a private PostgreSQL."""

import os
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

from .base import HOST, POSTGRES, USER, NoServer, Server
from .native import Native
from .programs import IS_ROOT, unprivileged


def _locate() -> Path:
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    if not shutil.which("pgbouncer", path=path) and IS_ROOT and shutil.which("apt-get"):
        for words in (["update"], ["install", "-y", "--no-install-recommends", "pgbouncer"]):
            subprocess.run(["apt-get", "-q", *words], stdin=subprocess.DEVNULL, stdout=2)
    if not (found := shutil.which("pgbouncer", path=path)):
        raise NoServer("There is no PgBouncer. Install the package pgbouncer, or run as root.")
    return Path(found)


class PgBouncer(Native):
    shutdown, abort = signal.SIGTERM, signal.SIGKILL

    def __init__(self, behind: Server) -> None:
        super().__init__(replace(POSTGRES, name="PgBouncer"), _locate())
        self._behind = behind
        self.url = self.url.replace(self.password, behind.password)
        self.password = behind.password

    def version(self) -> tuple[int, ...]:
        number = subprocess.check_output([self._program, "--version"], text=True).split()[1]
        return tuple(map(int, number.split(".")[:2]))

    def _launch(self) -> None:
        (self._folder / "users").write_text(f'"{USER}" "{self.password}"\n')
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host={HOST} port={self._behind.port}\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            + "".join(f"{name} = {value}\n" for name, value in self.settings.items())
        )
        if account := unprivileged():
            for path in (self._folder, *self._folder.iterdir()):
                os.chown(path, account["user"], account["group"])
        self._spawn(self._program, "pgbouncer.ini", **account)
