"""How long `plait db upgrade` takes on a log that the first release has filled.

    python -m benchmarks.upgrade [EVENTS]

It needs a clone with the project's history. PostgreSQL is found or started as for the tests.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.compare.sites import new_site
from scripts.servers import POSTGRES, provide
from tests.promises import release

EVENTS_OF_A_RUN = 62
# It runs under the first release, with that release's own benchmark graph.
FILL = """
import asyncio, sys
from benchmarks.compare.graphs import chain
from plait import Runtime

async def main(runs):
    async with Runtime(chain, concurrency=256) as runtime:
        async def one():
            run = await runtime.start(chain, {"steps": 20, "size": 200, "items": []})
            await run.result()
        for first in range(0, runs, 200):
            await asyncio.gather(*(one() for _ in range(min(200, runs - first))))

asyncio.run(main(int(sys.argv[1])))
"""


def seconds_to_upgrade(env: dict[str, str]) -> float:
    began, command = time.perf_counter(), [sys.executable, "-m", "plait", "db", "upgrade"]
    subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main(events: int) -> None:
    runs = -(-events // EVENTS_OF_A_RUN)
    with tempfile.TemporaryDirectory() as source, provide(POSTGRES) as postgres:
        old = release.unpack(Path(source))
        for name, server in ("SQLite", ""), ("PostgreSQL", postgres):
            with new_site(server, "") as site:
                env, fill = site.env, [sys.executable, "-c", FILL, str(runs)]
                subprocess.run(fill, env=env | old, cwd=source, check=True)
                first, again = seconds_to_upgrade(env), seconds_to_upgrade(env)
            print(f"{name}, {runs:,} runs: {first:.2f} s, and {again:.2f} s with nothing to do")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
