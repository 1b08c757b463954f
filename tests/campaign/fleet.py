"""The campaign's `plait worker` processes."""

import multiprocessing
import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path

from tests.campaign import launch
from tests.support.waiting import until

ROLES = ("router", "model", "tool", "wait", "retrieve", "compute")
EVERY_ROLE = "all"
APP = Path(__file__).with_name("app.py")

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([launch.__name__])


class Member:
    def __init__(self, role: str, env: dict[str, str], output: Path, flags: Sequence[str]) -> None:
        self.role, self.output, self.born = role, output, time.time()
        output.touch()
        roles = [] if role == EVERY_ROLE else [f"--role={role}"]
        arguments = ["worker", str(APP), *roles, "--concurrency=8", *flags]
        self.process = _forks.Process(
            target=launch.plait, args=(arguments, env, str(output.parent), str(output))
        )
        self.process.start()
        self.pid = self.process.pid

    @property
    def said(self) -> str:
        return self.output.read_text(errors="replace")

    @property
    def ready(self) -> bool:
        assert self.process.is_alive(), f"a {self.role} worker ended by itself:\n{self.said[-999:]}"
        return '"ready"' in self.said

    def send(self, number: signal.Signals) -> None:
        os.kill(self.pid, number)


class Fleet:
    def __init__(self, folder: Path, env: dict[str, str], flags: Sequence[str] = ()) -> None:
        self.folder, self.env, self._flags = folder, env, flags
        self.supervised = False  # unless it is, a worker that ends by itself ends the phase
        self.members: list[Member] = []
        self._count = 0

    def add(self, role: str) -> Member:
        self._count += 1
        output = self.folder / f"{role}-{self._count}.log"
        self.members.append(Member(role, self.env, output, self._flags))
        return self.members[-1]

    def of(self, role: str) -> list[Member]:
        return [member for member in self.members if member.role == role]

    async def ready(self) -> None:
        if not self.supervised:
            await until(lambda: all(member.ready for member in self.members), timeout=90)

    def replace(self, member: Member) -> None:
        self.kill(member)
        self.add(member.role)

    def kill(self, member: Member) -> None:
        member.process.kill()
        member.process.join()
        member.process.close()
        self.members.remove(member)

    async def retire(self, member: Member) -> None:
        member.process.terminate()
        await until(lambda: not member.process.is_alive(), timeout=60)
        assert member.process.exitcode == 0, f"a worker did not stop cleanly:\n{member.said[-999:]}"
        self.kill(member)

    def count(self, words: str, but: str | None = None) -> int:
        """How many lines of any worker, living or dead, have `words` and not `but`."""
        logs = self.folder.glob("*.log")
        lines = (line for log in logs for line in log.read_text(errors="replace").splitlines())
        return sum(words in line and not (but and but in line) for line in lines)

    def close(self) -> None:
        while self.members:
            self.kill(self.members[-1])
