"""A worker that could not renew its lease, through no fault of its own, keeps its claims."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from plait.store import sweeps
from scripts.servers import POSTGRES
from scripts.servers.native import Postgres
from scripts.servers.programs import locate
from tests.campaign.proxy import Proxy
from tests.connections.test_server_settings import reload
from tests.support.backends import Backend
from tests.support.connections import sql
from tests.support.graphs import PATIENCE, results, serve, single
from tests.support.waiting import until

LEASE = 3
LAPSED = "SELECT FROM plait_held.workers HAVING max(lease) < date_part('epoch', now())"


class Payment:
    """A tool that stays under way until it is let go."""

    def __init__(self):
        self.began, self.done = asyncio.Event(), asyncio.Event()
        self.graph, _ = single(self.pay)

    async def pay(self):
        self.began.set()
        await self.done.wait()

    def serve(self, log, **options):
        return serve(Backend("", log, None, "held"), self.graph, lease=LEASE, **options)


@pytest.fixture
def two_looks(monkeypatch):
    """Waits until a reaper has looked at the claims, acted on that, and looked again."""
    looks, holders = [], sweeps.holders

    async def counted(log):
        looks.append(found := await holders(log))
        return found

    async def wait():
        looks.clear()
        await until(lambda: len(looks) >= 2)

    monkeypatch.setattr(sweeps, "holders", counted)
    return wait


async def test_a_reaper_that_starts_just_after_a_promotion_waits_a_lease(two_looks):
    payment = Payment()
    async with AsyncExitStack() as stack:
        stack.callback((primary := Postgres(locate(POSTGRES))).remove)
        primary.start()
        stack.callback((standby := primary.standby()).remove)
        standby.start()
        proxy = await stack.enter_async_context(Proxy(primary.url, standby.url))
        worker = await stack.enter_async_context(payment.serve(proxy.url, roles=["tool"]))
        async with payment.serve(primary.url, roles=["router"]) as router:
            id = (await router.start(payment.graph)).id
            await asyncio.wait_for(payment.began.wait(), PATIENCE)
        await asyncio.to_thread(primary.stop)  # it first sends the standby all that it has
        await until(lambda: sql(standby.url, LAPSED))
        proxy.flowing.clear()
        assert await sql(standby.url, "SELECT pg_promote()") == [(True,)]
        async with payment.serve(standby.url, roles=["router"]) as router:
            await two_looks()
            proxy.flowing.set()
            await until(lambda: worker._engine.lease.lasts(0))
            payment.done.set()
            await router.run(id).result(PATIENCE)
            assert await results(router.run(id)) == ["success"]


async def test_a_log_that_can_only_be_read_costs_nobody_a_claim(own_postgres, two_looks):
    payment, url = Payment(), own_postgres.url
    async with payment.serve(url) as runtime:
        run = await runtime.start(payment.graph)
        await asyncio.wait_for(payment.began.wait(), PATIENCE)
        await two_looks()
        await reload(url, default_transaction_read_only="on")
        await until(lambda: sql(url, LAPSED))
        await two_looks()
        await reload(url, default_transaction_read_only="off")
        await until(lambda: runtime._engine.lease.lasts(0))
        payment.done.set()
        await run.result(PATIENCE)
        assert await results(run) == ["success"]
