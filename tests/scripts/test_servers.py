"""The servers that the other tests stand on."""

import asyncio
import os
import signal
import subprocess
import sys

import aio_pika
import asyncpg
import psutil
import pytest

from scripts.servers import POSTGRES, RABBITMQ, NoServer, given, programs
from tests.support.backends import delete_queues, drop_schema, queues
from tests.support.waiting import wait_for


def test_a_setting_counts_only_when_it_names_a_server(monkeypatch):
    monkeypatch.delenv("PLAIT_TEST_POSTGRES", raising=False)
    monkeypatch.setenv("PLAIT_LOG", "sqlite:///plait.db")
    assert given(POSTGRES) is None
    monkeypatch.setenv("PLAIT_LOG", "postgresql://one")
    assert given(POSTGRES) == "postgresql://one"
    monkeypatch.setenv("PLAIT_TEST_POSTGRES", "postgresql://two")
    assert given(POSTGRES) == "postgresql://two"


def test_with_no_server_every_way_to_get_one_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "_installed", lambda kind: None)
    with pytest.raises(NoServer, match=r"(?s)PLAIT_TEST_RABBITMQ.*Docker.*micromamba.*apt"):
        programs.locate.__wrapped__(RABBITMQ)


async def test_postgres_syncs_and_keeps_its_data_over_a_restart(own_postgres):
    connection = await asyncpg.connect(own_postgres.url)
    await connection.execute("CREATE TABLE kept AS SELECT current_setting('fsync')")
    await connection.close()
    await asyncio.to_thread(own_postgres.restart)
    connection = await asyncpg.connect(own_postgres.url)
    assert await connection.fetchval("TABLE kept") == "on"
    await connection.close()


async def test_a_namespace_can_be_cleared_away(postgres_url, rabbitmq_url, namespace):
    async with await aio_pika.connect(rabbitmq_url) as connection:
        channel = await connection.channel()
        await channel.declare_queue(f"plait.{namespace}.a", durable=True)
    assert queues(rabbitmq_url, namespace) == [f"plait.{namespace}.a"]
    delete_queues(rabbitmq_url, namespace)
    assert queues(rabbitmq_url, namespace) == []

    database = await asyncpg.connect(postgres_url)
    await database.execute(f"CREATE SCHEMA plait_{namespace} CREATE TABLE t ()")
    await asyncio.to_thread(drop_schema, postgres_url, namespace)
    assert await database.fetchval(f"SELECT to_regnamespace('plait_{namespace}')") is None
    await database.close()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_daemon_does_not_outlive_its_owner(how, tmp_path, pytestconfig):
    program = (
        "import pathlib, signal, sys; from scripts.servers.daemon import Daemon;"
        "kept = Daemon(['sleep', '60'], pathlib.Path(sys.argv[1])); print(flush=True);"
        "signal.pause()"
    )
    command = [sys.executable, "-c", program, tmp_path / "output"]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        children = psutil.Process(owner.pid).children()
        os.kill(owner.pid, how)
    assert children
    wait_for(lambda: not any(map(_runs, children)), timeout=10)


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
