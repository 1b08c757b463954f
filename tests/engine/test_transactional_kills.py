"""SIGKILL on either side of a transactional tool's commit."""

from pathlib import Path

import pytest

from tests.support.graphs import results
from tests.support.tables import Table
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(300)


async def test_each_row_is_written_once_wherever_the_worker_dies(backend, client, workers):
    table = await Table(backend).create()
    workers.app = Path(__file__).with_name("transactional_app.py")
    workers.env["INSERT"] = table.insert
    await workers.start("router")
    runs = [await client.start("entries", {}, id=f"run-{number}") for number in range(3)]

    for moment, rows in [("in the body", 0), ("before the commit", 0), ("after the commit", 1)]:
        worker = workers.fork("tool", concurrency=1, DIE=moment)
        await until(lambda worker=worker: not worker.alive, timeout=60)
        assert len(await table.entries()) == rows

    workers.fork("tool")
    assert [(await run.settled(60)).status for run in runs] == ["completed"] * 3
    assert await table.entries() == [run.id for run in runs]
    found = [result for run in runs for result in await results(run)]
    assert found.count("success") == 3 and found.count("lost") >= 2
