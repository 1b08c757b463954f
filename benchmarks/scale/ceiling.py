"""What a step costs each process, and so how many steps a second one PostgreSQL can take.

A server's CPU time and write-ahead log are those of the whole server, so nothing else should use
it meanwhile. CPU time is known only for a server whose process can be seen on this machine.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from benchmarks.compare.sites import Site
from benchmarks.compare.stores import query

from .figures import Figure
from .rig import Mode, Rig
from .roles import cpu_seconds, serve
from .work import MANY, many_runs

WAVES = 10
WAL_BYTES = "SELECT (pg_current_wal_lsn() - '0/0')::bigint"


def measure(rig: Rig) -> Iterator[Figure]:
    for mode in (Mode.DISTRIBUTED, Mode.POSTGRESQL):
        yield from rig.measure(mode, costs, mode, rig.size(MANY.runs))


async def costs(site: Site, mode: Mode, runs: int) -> list[Figure]:
    async with serve(site) as service:
        found = {"PostgreSQL": local_server(site.log, 5432, "postgres")}
        if site.broker:
            found["RabbitMQ"] = local_server(site.broker, 5672, "beam")
        found |= {role.name: role.process for role in service.roles}
        processes = {name: process for name, process in found.items() if process}
        own = "client" if site.broker else "runtime"

        def read() -> dict[str, float]:
            # Not this process's children: they are the roles.
            used = {name: cpu_seconds(process) for name, process in processes.items()}
            return used | {own: time.process_time()}

        wal = await asyncio.to_thread(query, site.log, WAL_BYTES)
        before, began = read(), time.perf_counter()
        for _ in range(WAVES):
            await many_runs(service.client, runs)
        seconds = time.perf_counter() - began
        used = {name: after - before[name] for name, after in read().items()}
        wal = await asyncio.to_thread(query, site.log, WAL_BYTES) - wal

    steps = WAVES * runs * MANY.steps
    figures = [Figure(f"{mode}, throughput", steps / seconds, "steps/s", f"{runs:,} runs at once")]
    for name, cpu in (used | {"all": sum(used.values())}).items():
        detail = f"{cpu / seconds:.2f} of {psutil.cpu_count()} cores"
        figures.append(Figure(f"{mode}, CPU a step, {name}", 1e6 * cpu / steps, "us", detail))
    figures.append(Figure(f"{mode}, WAL a step", wal / steps, "B"))
    if cpu := used.get("PostgreSQL"):
        name = f"{mode}, one core of PostgreSQL"
        figures.append(Figure(name, steps / cpu, "steps/s", "from its CPU a step"))
    return figures


def local_server(url: str, default_port: int, program: str) -> psutil.Process | None:
    parts = urlsplit(url)
    if parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        return None
    with suppress(psutil.Error):
        for socket in psutil.net_connections("tcp"):
            listens = socket.status == psutil.CONN_LISTEN and socket.pid
            if listens and socket.laddr.port == (parts.port or default_port):
                process = psutil.Process(socket.pid)
                # A container's port belongs to a forwarder, whose time says nothing.
                return process if process.name().startswith(program) else None
    return None
