"""A tool's transaction whose connection goes silent, and one that is only slow."""

import asyncio
from contextlib import aclosing

import asyncpg
import pytest

from plait.store.postgres import session as postgres_session
from plait.store.postgres.database import PostgresDatabase
from tests.campaign.proxy import Proxy


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(postgres_session, "QUIET", 0.2)


async def test_a_silent_connection_fails_its_statement_and_frees_its_locks(postgres_url):
    async with Proxy(postgres_url) as proxy:
        cut_off = PostgresDatabase(proxy.url, "unused").session()
        retry = PostgresDatabase(postgres_url, "unused").session()
        async with aclosing(cut_off), aclosing(retry), asyncio.timeout(60):
            await cut_off.begin(None)
            await cut_off.run("SELECT pg_advisory_xact_lock($1)", [id(proxy)])
            proxy.silence()
            with pytest.raises(asyncpg.ConnectionDoesNotExistError):
                await cut_off.run("SELECT 1", [])
            await retry.begin(None)
            await retry.run("SELECT pg_advisory_xact_lock($1)", [id(proxy)])


async def test_a_slow_statement_is_left_alone(postgres_url):
    async with aclosing(PostgresDatabase(postgres_url, "unused").session()) as session:
        await session.begin(None)
        assert (await session.run("SELECT 1 AS n FROM pg_sleep(1)", [])).rows == [{"n": 1}]
