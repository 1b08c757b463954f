"""One measurement, as its own process sees it. The peers import this, so it needs no package."""

import json
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from .workloads import Workload

SQLITE = "sqlite:///"
POOL = 20  # connections for a peer: DBOS's default, and the size in LangGraph's examples

Results = list[list[str]]


@dataclass(frozen=True)
class Job:
    workload: Workload
    url: str
    concurrency: int  # Plait only
    threads: bool  # peers only: their blocking API, instead of their async one
    delta: bool  # LangGraph only
    answer: str  # the file for the seconds taken

    @property
    def sqlite_file(self) -> str | None:
        return self.url.removeprefix(SQLITE) if self.url.startswith(SQLITE) else None

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls) -> "Job":
        """The job in the file that the command line names."""
        fields = json.loads(Path(sys.argv[1]).read_text())
        return cls(**fields | {"workload": Workload(**fields["workload"])})

    async def time(self, perform: Callable[[Workload], Awaitable[Results]]) -> None:
        """Warm up, then time the workload from its first start to its last result."""
        for workload in self.workload.warm_up:
            workload.check(await perform(workload))
        began = time.perf_counter()
        results = await perform(self.workload)
        seconds = time.perf_counter() - began
        self.workload.check(results)
        Path(self.answer).write_text(repr(seconds))


def require_synced(level: int) -> None:
    """Check a connection's `PRAGMA synchronous`. The peers leave it to the build of SQLite."""
    if level < 2:
        raise RuntimeError(f"This SQLite does not sync every commit: synchronous is {level}.")
