"""Migrations, namespaces, and logs that cannot be used."""

import asyncio
import socket
import sys
import traceback
from urllib.parse import urlsplit

import pytest
from structlog.testing import capture_logs

from plait.dispatch.connection import Connection
from plait.protocol.errors import InvalidSetting, Unavailable, UnreadableLog
from plait.protocol.names import safe_namespace
from plait.settings import Settings
from plait.store import make_database
from plait.store.database import execute
from plait.store.upgrade import migrations
from tests.support.appends import accept, events, start
from tests.support.backends import drop_schema

SECRET = "hunter2"
MIGRATOR = """
import asyncio, sys
import plait.store.postgres.database, plait.store.sqlite.database

async def main():
    database = plait.store.make_database(*sys.argv[1:])
    print(flush=True)
    sys.stdin.read()
    await database.open()
    await database.close()

asyncio.run(main())
"""


async def complaint(url, kind):
    with pytest.raises(kind) as caught:
        await Connection.of(Settings.read(url)).open()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


async def test_many_processes_migrate_at_once(url, namespace, connect):
    command, pipe = [sys.executable, "-c", MIGRATOR, url, namespace], asyncio.subprocess.PIPE
    group = [
        await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe) for _ in range(5)
    ]
    for process in group:
        await process.stdout.readline()
    for process in group:
        process.stdin.close()
    assert [await process.wait() for process in group] == [0] * 5
    [[level]] = await (await connect()).database.fetch("migration_level")
    assert level == len(migrations())


async def test_a_newer_schema_is_refused_untouched(log, connect):
    first = await accept(log, start())
    await execute(log.database, "note_migration", 999)
    with pytest.raises(UnreadableLog, match=r"schema 999.*Upgrade"):
        await connect()
    [[level]] = await log.database.fetch("migration_level")
    assert (level, await events(log)) == (999, [first])


async def test_namespaces_are_apart(url, namespace, connect):
    odd = ["a-b", "a_b", "A_B", "a.b", "plait.", "日本", "'; DROP --", "x" * 80, "x" * 81, "$1"]
    names = [namespace + name for name in odd]
    try:
        for name in names:
            await accept(await connect(name), start(owner=name))
        for name in names:
            [event] = await events(await connect(name))
            assert event.payload["owner"] == name
    finally:
        for name in names if url.startswith("postgres") else ():
            await asyncio.to_thread(drop_schema, url, safe_namespace(name))


@pytest.mark.parametrize(
    "wrong",
    [
        "plait.db",
        "sqlite://plait.db",
        "sqlite:///",
        "sqlite:///:memory:",
        f"mysql://me:{SECRET}@127.0.0.1/db",
        f"postgresql://me:p@{SECRET}@127.0.0.1/db",
        f"postgresql://me:{SECRET}@127.0.0.1:port/db",
        f"postgresql://me:{SECRET}@127.0.0.1:99999/db",
        f"postgresql://me:{SECRET}@[::1/db",
    ],
)
async def test_a_wrong_url_is_told_the_right_form(wrong):
    message = await complaint(wrong, InvalidSetting)
    assert "sqlite:///FILE" in message or "postgresql://USER" in message


async def test_a_server_that_is_down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        message = await complaint(f"postgresql://me:{SECRET}@{place}/db", Unavailable)
    assert place in message and "is running" in message


async def test_a_wrong_login_or_database(postgres_url):
    parts = urlsplit(postgres_url)
    stranger = parts._replace(netloc=f"stranger:{SECRET}@{parts.netloc.rpartition('@')[2]}")
    assert "stranger" in await complaint(stranger.geturl(), InvalidSetting)
    absent = parts._replace(path="/absent")
    assert "does not exist" in await complaint(absent.geturl(), InvalidSetting)


async def test_options_after_a_files_name_make_no_second_log(tmp_path):
    url = f"sqlite:///{tmp_path}/s.db?timeout=30"
    assert "takes no options" in await complaint(url, InvalidSetting)
    assert not list(tmp_path.iterdir())
    (odd := tmp_path / "s.db?timeout=30").touch()
    with capture_logs() as logs:
        database = make_database(url, "default")
    await database.open()
    await database.close()
    assert odd.stat().st_size and "takes no options" in str(logs)


async def test_a_file_that_is_not_a_database_is_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text(text := "Dear diary\n" * 100)
    assert "not an SQLite database" in await complaint(f"sqlite:///{notes}", UnreadableLog)
    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes], text)


@pytest.mark.parametrize("name", ["", "absent/plait.db", "x" * 300])
async def test_a_place_where_no_file_can_be(tmp_path, name):
    assert str(tmp_path) in await complaint(f"sqlite:///{tmp_path / name}", InvalidSetting)
