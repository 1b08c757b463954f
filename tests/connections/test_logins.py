"""Passwords in files, a user who cannot change the schema, and a list of nodes."""

import asyncio

import asyncpg
import pytest
from yarl import URL

from plait.dispatch.brokers import make_broker
from plait.dispatch.brokers.rabbitmq import link
from plait.protocol.errors import InvalidSetting, Unavailable
from plait.store import make_database, upgrade
from scripts.servers.base import free_port
from tests.support.connections import refusal, sql, works
from tests.support.shell import Shell


@pytest.fixture
async def user(postgres_url, namespace):
    """The URL of a user with no rights, whose name needs quoting."""
    name = f"App-{namespace}"
    await sql(postgres_url, f"""CREATE USER "{name}" PASSWORD 'hunter2'""")
    yield URL(postgres_url).with_user(name).with_password("hunter2")
    await sql(postgres_url, f'DROP OWNED BY "{name}"')
    await sql(postgres_url, f'DROP USER "{name}"')


async def test_a_user_with_data_rights_only(postgres_url, namespace, user, tmp_path, monkeypatch):
    async def sent_to_upgrade():
        return "plait db upgrade" in await refusal("hunter2", log=str(user), namespace=namespace)

    shell = Shell(tmp_path, {"PLAIT_LOG": postgres_url, "PLAIT_NAMESPACE": namespace})
    assert await sent_to_upgrade()
    assert "has no user" in shell("plait db upgrade --grant absent", exits=2).stderr
    assert await sent_to_upgrade()
    shell(f"plait db upgrade --grant {user.user}")
    await works(str(user), None, namespace)
    for change in ("DROP TABLE {}.events", "CREATE TABLE {}.t ()", "DELETE FROM {}.migrations"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await sql(str(user), change.format(f"plait_{namespace}"))

    later = [*upgrade.migrations(), "CREATE TABLE plait.later (n integer)"]
    monkeypatch.setattr(upgrade, "migrations", lambda: later)
    assert await sent_to_upgrade()
    owner, limited = make_database(postgres_url, namespace), make_database(str(user), namespace)
    await owner.open()
    await limited.open()
    await sql(str(user), f"INSERT INTO plait_{namespace}.later VALUES (1)")
    with pytest.raises(InvalidSetting, match="Only the owner"):
        await limited.grant(user.user)
    with pytest.raises(InvalidSetting, match="already has the owner's rights"):
        await owner.grant(URL(postgres_url).user)
    await owner.close()


def test_upgrading_sqlite(tmp_path):
    shell = Shell(tmp_path)
    assert "SQLite has no users" in shell("plait db upgrade --grant app", exits=2).stderr
    assert not (tmp_path / "plait.db").exists()
    shell("plait db upgrade")
    assert (tmp_path / "plait.db").exists()


def from_file(url, file):
    file.write_text(f"{URL(url).password}\n")
    return str(URL(url).with_password(None).update_query(password_file=str(file)))


async def test_passwords_in_files(postgres_url, rabbitmq_url, namespace, tmp_path):
    log, broker = from_file(postgres_url, tmp_path / "a"), from_file(rabbitmq_url, tmp_path / "b")
    await works(log, broker, namespace)
    (tmp_path / "b").write_text("hunter2\nhunter3")
    assert "one line" in await refusal("hunter2", log=log, broker=broker, namespace=namespace)
    (tmp_path / "a").unlink()
    assert "password_file= cannot be read" in await refusal(log=log)


async def test_a_changed_password_is_an_outage_until_its_file_follows(
    postgres_url, namespace, user, tmp_path
):
    owner = make_database(postgres_url, namespace)
    await owner.open()
    await owner.grant(user.user)
    await owner.close()
    log = make_database(from_file(user, tmp_path / "password"), namespace)
    await log.open()
    await sql(postgres_url, f"""ALTER USER "{user.user}" PASSWORD 'n@w/#%41'""")
    await log.close()
    with pytest.raises(Unavailable, match="authentication failed"):
        await log.fetch("migration_level")
    (tmp_path / "password").write_text("n@w/#%41")
    assert await log.fetch("migration_level")
    await log.close()


async def test_nodes_that_are_down_or_silent_are_passed_over(rabbitmq_url, namespace, monkeypatch):
    monkeypatch.setattr(link, "CONNECT_TIMEOUT", 1.5)

    async def listen(reader, writer):
        await reader.read()
        writer.close()

    async with await asyncio.start_server(listen, "127.0.0.1") as silent:
        others = f"127.0.0.1:{free_port()},127.0.0.1:{silent.sockets[0].getsockname()[1]}"
        broker = make_broker(rabbitmq_url.replace("@", f"@{others},"), namespace)
        await broker.open()
        await broker.publish("q", b"hello")
        await broker.close()


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("amqp://ann:hunter2@127.0.0.1,", "malformed"),
        ("amqp://ann:hunter2@127.0.0.1,127.0.0.1:port", "malformed"),
        ("amqp://ann:hunter2@127.0.0.1/?cafile=ca.pem", "Write amqps://"),
    ],
)
def test_a_wrong_broker_url(url, words):
    with pytest.raises(InvalidSetting, match=words) as caught:
        make_broker(url, "unused")
    assert "hunter2" not in str(caught.value)
