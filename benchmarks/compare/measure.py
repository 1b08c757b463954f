"""Take one measurement in new processes and a new database, and clear both away."""

import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from scripts.servers.daemon import Daemon

from .job import Job
from .sites import ROOT, new_site
from .stores import stored_bytes
from .systems import POSTGRESQL, System
from .workloads import Workload


class Failed(Exception):
    """A measurement crashed, returned a wrong result or ran out of time."""


@dataclass(frozen=True)
class Sample:
    steps_per_second: float
    stored_bytes: int


@dataclass(frozen=True)
class Bench:
    postgres: str
    broker: str
    peers_python: Path | None
    peer_api: str
    concurrency: int
    timeout: float

    def measure(self, system: System, workload: Workload) -> Sample:
        postgres = self.postgres if system.database == POSTGRESQL else ""
        with new_site(postgres, self.broker if system.distributed else "") as site:
            folder, url, env = site.folder, site.log, site.env
            best = "blocking" if workload.name in system.threads else "async"
            threads = (best if self.peer_api == "best" else self.peer_api) == "blocking"
            answer = folder / "seconds"
            job = Job(workload, url, self.concurrency, threads, system.delta, str(answer))
            job.save(folder / "job.json")
            self._run(self._commands(system, folder / "job.json"), env, folder / "output", answer)
            seconds = float(answer.read_text())
            return Sample(workload.runs * workload.steps / seconds, stored_bytes(url))

    def _commands(self, system: System, job: Path) -> list[list[str]]:
        python = str(self.peers_python) if system.peer else sys.executable
        commands = [[python, "-m", f"{__package__}.on_{system.library}", str(job)]]
        if system.distributed:
            worker = [python, "-m", "plait", "worker", f"{__package__}.graphs"]
            worker += ["--concurrency", str(self.concurrency)]
            for roles in system.workers:
                commands.append([*worker, *(f"--role={role}" for role in roles)])
        return commands

    def _run(
        self, commands: list[list[str]], env: dict[str, str], output: Path, answer: Path
    ) -> None:
        """Run the commands until any ends. Only the one that writes the answer should."""
        deadline = time.monotonic() + self.timeout
        with ExitStack() as stack:
            processes = []
            for command in commands:
                processes.append(Daemon(command, output, env=env, cwd=ROOT))
                stack.callback(processes[-1].stop, signal.SIGKILL)
            while all(process.alive for process in processes) and time.monotonic() < deadline:
                time.sleep(0.1)
            late = all(process.alive for process in processes)
        if not answer.exists():
            reason = f"no result in {self.timeout:g} s" if late else "a process failed"
            raise Failed(f"{reason}\n{output.read_text(errors='replace')[-3000:]}".strip())
