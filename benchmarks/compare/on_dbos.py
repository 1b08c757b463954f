"""Measure DBOS. A workflow's state is its local variables, and each step's result is saved."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from dbos import DBOS

from .job import POOL, Job, Results, require_synced
from .workloads import Workload, text


@DBOS.step()
def produce(size: int) -> str:
    return text(size)


@DBOS.step()
async def produce_async(size: int) -> str:
    return text(size)


@DBOS.workflow()
def chain(steps: int, size: int) -> list[str]:
    return [produce(size) for _ in range(steps)]


@DBOS.workflow()
async def chain_async(steps: int, size: int) -> list[str]:
    return [await produce_async(size) for _ in range(steps)]


@DBOS.workflow()
async def fan(steps: int, size: int) -> list[str]:
    # Concurrent steps, which cost less than a queue: that makes a workflow of each item.
    return await asyncio.gather(*(produce_async(size) for _ in range(steps)))


def launch(job: Job) -> None:
    if job.sqlite_file:
        # DBOS keeps SQLite's rollback journal, which syncs several times for each commit. The
        # write-ahead log is as durable, stays with the file, and is what the other systems use.
        with closing(sqlite3.connect(job.sqlite_file)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
    dbos = DBOS(
        config={
            "name": "compare",
            "system_database_url": job.url,
            "sys_db_pool_size": POOL,
            "log_level": "WARNING",
        }
    )
    DBOS.launch()
    if job.sqlite_file:
        with dbos._sys_db.engine.connect() as connection:
            require_synced(connection.exec_driver_sql("PRAGMA synchronous").scalar())


async def main(job: Job) -> None:
    async def perform(workload: Workload) -> Results:
        steps, size, runs = workload.steps, workload.size, range(workload.runs)
        if job.threads and workload.shape == "chain":
            with ThreadPoolExecutor(workload.runs) as threads:
                return list(threads.map(lambda _: chain(steps, size), runs))
        workflow = fan if workload.shape == "map" else chain_async
        return await asyncio.gather(*(workflow(steps, size) for _ in runs))

    try:
        launch(job)
        await job.time(perform)
    finally:
        DBOS.destroy()


if __name__ == "__main__":
    asyncio.run(main(Job.load()))
