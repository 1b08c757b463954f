"""The servers fail under workers that stay up."""

import asyncio

import pytest

from tests.engine import app
from tests.engine.ledger import assert_paid_once, lines, results, start
from tests.support.backends import Backend
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(300)


class TestBroker:
    @pytest.fixture
    def backend(self, postgres_url, own_rabbitmq, namespace):
        return Backend("distributed", postgres_url, own_rabbitmq.url, namespace)

    async def test_runs_finish_after_it_is_wiped(self, client, workers, own_rabbitmq, tmp_path):
        runs = await start(client, app.plain, 20, gated="3")
        workers.spawn("router", graph="plain")
        tool = workers.spawn("tool", graph="plain", concurrency=2)
        await until(lambda: len(lines(tmp_path, "at-gate")) == 2, timeout=60)
        await asyncio.to_thread(own_rabbitmq.wipe)
        (tmp_path / "gate").touch()
        await assert_paid_once(tmp_path, runs)
        assert tool.logged("sent lost work again")


class TestLog:
    @pytest.fixture
    def backend(self, own_postgres, rabbitmq_url, namespace):
        return Backend("distributed", own_postgres.url, rabbitmq_url, namespace)

    async def test_a_restart_costs_no_claim(self, client, workers, own_postgres, tmp_path):
        runs = await start(client, app.plain, 20, gated="3")
        workers.spawn("router", graph="plain")
        tool = workers.spawn("tool", graph="plain")
        await until(lambda: len(lines(tmp_path, "at-gate")) == 8, timeout=60)
        await asyncio.to_thread(own_postgres.stop)
        (tmp_path / "gate").touch()
        await until(lambda: tool.logged("the log is unavailable; trying again"))
        await asyncio.to_thread(own_postgres.start)
        await assert_paid_once(tmp_path, runs)
        assert "lost" not in await results(runs)

    async def test_a_restart_in_a_takeover_orphans_no_run(
        self, client, workers, own_postgres, tmp_path
    ):
        runs = await start(client, app.reconciled, 20, gated="3")
        dying = workers.spawn("tool", graph="reconciled")
        router = workers.spawn("router", graph="reconciled")
        await until(lambda: len(lines(tmp_path, "at-gate")) == 8, timeout=60)
        await workers.start("tool", graph="reconciled")
        dying.kill()
        await until(lambda: router.logged("a worker is gone"))
        (tmp_path / "gate").touch()
        await asyncio.to_thread(own_postgres.restart)
        await assert_paid_once(tmp_path, runs)
