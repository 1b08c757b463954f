"""Real `plait worker` processes, which a test may kill."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from tests.support.waiting import until


class Worker:
    def __init__(self, process: psutil.Process, output: Path) -> None:
        self.process, self.output = process, output

    @property
    def alive(self) -> bool:
        try:
            return self.process.is_running() and self.process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def logged(self, event: str) -> list[dict[str, Any]]:
        lines = []
        for line in self.output.read_text(errors="replace").splitlines():
            with suppress(ValueError):
                lines.append(json.loads(line))
        return [line for line in lines if isinstance(line, dict) and line.get("event") == event]

    async def ready(self) -> Self:
        await until(lambda: not self.alive or self.logged("ready"), timeout=60)
        assert self.logged("ready"), self.output.read_text()
        return self

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait(60)

    def terminate(self) -> None:
        self.process.send_signal(signal.SIGTERM)

    async def exit_code(self) -> int:
        await until(lambda: not self.alive, timeout=60)
        return self.process.wait()


class Workers:
    """Starts workers in one folder. On leaving its block, it kills them and prints their logs."""

    def __init__(self, app: Path, folder: Path, env: Mapping[str, str]) -> None:
        self.app, self.folder, self.env = app, folder, dict(env)
        self.started: list[Worker] = []
        self._forker: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.started:
            worker.kill()
            print(f"--- {worker.output.name}\n{worker.output.read_text(errors='replace')[-1500:]}")
        if self._forker:
            self._forker.communicate()

    def spawn(
        self,
        *roles: str,
        graph: str = "",
        concurrency: int = 8,
        flags: Sequence[str] = (),
        **env: str,
    ) -> Worker:
        arguments, output = self._prepare(roles, graph, concurrency)
        with output.open("ab") as file:
            process = psutil.Popen(
                [sys.executable, "-m", "plait", *arguments, *flags],
                cwd=self.folder,
                env=os.environ | self.env | env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        self.started.append(worker := Worker(process, output))
        return worker

    def fork(self, *roles: str, graph: str = "", concurrency: int = 8, **env: str) -> Worker:
        """As `spawn`, with the imports done. The last one forked must be dead by now."""
        self._forker = self._forker or subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("forker.py")],
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        arguments, output = self._prepare(roles, graph, concurrency)
        request = json.dumps([arguments, self.env | env, str(output)])
        self._forker.stdin.write(f"{request}\n".encode())
        self.started.append(Worker(psutil.Process(int(self._forker.stdout.readline())), output))
        return self.started[-1]

    async def start(self, *roles: str, **options: Any) -> Worker:
        return await self.spawn(*roles, **options).ready()

    def _prepare(self, roles: tuple[str, ...], graph: str, at_once: int) -> tuple[list[str], Path]:
        app = f"{self.app}:{graph}" if graph else str(self.app)
        (output := self.folder / f"worker-{len(self.started)}.log").touch()
        return ["worker", app, f"--concurrency={at_once}", *(f"--role={r}" for r in roles)], output
