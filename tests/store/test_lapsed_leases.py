"""When a router that has only just started may give up another process's claims."""

import pytest

from plait import Runtime
from plait.protocol.values import pack
from plait.store.database import execute
from tests.support.appends import accept, claim, decision, events, schedule, start
from tests.support.graphs import single
from tests.support.waiting import until


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)  # PostgreSQL has not run for a lease
async def test_it_need_not_wait_a_lease_that_another_process_has_had(log, url, namespace):
    await accept(log, start(), decision(1, 1, schedule()), claim())
    for actor, lapsed in (log.actor, 9000), ("an earlier router", 1000):
        await execute(log.database, "renew_lease", actor, -lapsed, pack({"machine": "elsewhere"}))
    async with Runtime(single(lambda: {})[0], log=url, namespace=namespace, broker="", lease=3600):
        await until(lambda: log.tails({"r": 3}))
    assert (await events(log))[3].record.result == "lost"
