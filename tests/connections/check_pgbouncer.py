"""The log through PgBouncer in transaction mode, with more clients than server connections."""

import asyncio

import pytest
from yarl import URL

from plait.protocol.errors import InvalidSetting
from plait.store import make_database
from plait.store.postgres import database as postgres
from scripts.servers import POSTGRES
from scripts.servers.native import Postgres
from scripts.servers.pgbouncer import PgBouncer
from scripts.servers.programs import locate
from tests.connections.test_server_settings import writes_follow_reloads
from tests.support.connections import refusal, sql, works


@pytest.fixture(scope="module")
def direct():
    server = Postgres(locate(POSTGRES))
    try:
        server.start()
        yield server
    finally:
        server.remove()


@pytest.fixture
async def pooled(direct):
    pooler = PgBouncer(direct)
    # In turn, so that a client's next message meets another server connection.
    pooler.settings = {"default_pool_size": 3, "server_round_robin": 1}
    try:
        pooler.start()
        await asyncio.gather(*(sql(pooler.url, "SELECT pg_sleep(0.2)") for _ in range(3)))
        yield pooler.url
    finally:
        pooler.remove()


@pytest.mark.parametrize("options", ["", "?statement_cache_size=0"])
async def test_migrations_tools_plans_and_erasure(pooled, direct, namespace, options, monkeypatch):
    monkeypatch.setattr(postgres, "PLAN_LIFE", 0)
    logs = [make_database(pooled + options, namespace) for _ in range(5)]
    await asyncio.gather(*(log.open() for log in logs))
    await asyncio.gather(*(log.close() for log in logs))
    # The driver asks about a type of the user's own, between preparing a statement and running it.
    await sql(direct.url, f"CREATE TYPE {namespace}_mood AS ENUM ('calm')")
    await sql(direct.url, f"CREATE TABLE {namespace} (moods {namespace}_mood[])")
    insert = f"INSERT INTO {namespace} VALUES ('{{calm}}') RETURNING moods"
    await works(pooled + options, None, namespace, runs=40, statements=[insert])
    assert await sql(direct.url, f"SELECT count(*) FROM {namespace}") == [(40,)]
    vacuums = f"SELECT pg_stat_get_vacuum_count('plait_{namespace}.events'::regclass)"
    assert await sql(direct.url, vacuums) == [(1,)]


async def test_what_a_tool_sets_reaches_no_other_client(pooled, direct, namespace):
    litter = ["SET work_mem = '77MB'", "CREATE TEMP TABLE t ()", "SELECT pg_advisory_lock(7)"]
    await works(pooled, None, namespace, runs=4, statements=litter)
    for _ in range(6):
        left = "SELECT current_setting('work_mem'), to_regclass('t')::text"
        assert await sql(pooled, left) == [("4MB", None)]
    assert await sql(direct.url, "SELECT 1 FROM pg_locks WHERE objid = 7") == []


async def test_a_cache_that_the_pooler_cannot_keep(direct, namespace):
    pooler = PgBouncer(direct)
    pooler.settings = {"default_pool_size": 1, "server_reset_query_always": 1}
    if pooler.version() >= (1, 21):
        pooler.settings["max_prepared_statements"] = 0
    log = make_database(f"{pooler.url}?statement_cache_size=100", namespace)
    try:
        pooler.start()
        with pytest.raises(InvalidSetting, match="statement_cache_size=0"):
            await log.open()
            for _ in range(2):
                await log.fetch("migration_level")
    finally:
        await log.close()
        pooler.remove()


async def test_a_wrong_login_is_not_waited_out(pooled):
    wrong = URL(pooled).with_password("hunter2")
    assert "authentication failed" in await refusal("hunter2", log=str(wrong))
    assert "no such database" in await refusal(log=str(URL(pooled).with_path("absent")))


async def test_every_write_is_synced_whatever_the_defaults():
    server = Postgres(locate(POSTGRES))
    pooler = PgBouncer(server)
    pooler.settings = {"default_pool_size": 3, "server_round_robin": 1}
    try:
        server.start()
        pooler.start()
        await writes_follow_reloads(server.url, pooler.url)
    finally:
        pooler.remove()
        server.remove()
