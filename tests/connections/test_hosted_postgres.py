"""URLs as providers give them. The cases share one server with TLS, and its standby."""

import asyncio
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from yarl import URL

from plait.protocol.errors import InvalidSetting, InvalidValue, Unavailable
from plait.store import make_database
from plait.store.postgres.dialer import Dialer
from plait.store.postgres.options import OPTIONS
from plait.store.postgres.url import read_url
from scripts.servers import POSTGRES
from scripts.servers.base import HOST
from scripts.servers.native import Postgres
from scripts.servers.programs import locate, unprivileged
from tests.support.backends import Backend
from tests.support.connections import refusal, sql, works
from tests.support.graphs import PATIENCE, serve, single

TLS = "SELECT version FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
PORT = "SELECT inet_server_port()"


@pytest.fixture(scope="module")
def files():
    with tempfile.TemporaryDirectory(prefix="plait-hosted-") as folder:
        for name in ("server", "other"):
            line = (
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2 -nodes "
                f"-keyout {name}.key -out {name}.pem -subj /CN={name} "
                f"-addext subjectAltName=IP:{HOST}"
            )
            subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)
        if account := unprivileged():
            for path in (folder, *Path(folder).iterdir()):
                os.chown(path, account["user"], account["group"])
        yield Path(folder)


@pytest.fixture(scope="module")
def server(files):
    server = Postgres(locate(POSTGRES))
    server.settings = {
        "ssl": "on",
        "ssl_cert_file": files / "server.pem",
        "ssl_key_file": files / "server.key",
        "ssl_max_protocol_version": "TLSv1.2",
    }
    try:
        server.start()
        yield server
    finally:
        server.remove()


@pytest.fixture(scope="module")
def standby(server):
    """It offers no TLS."""
    standby = server.standby()
    try:
        standby.start()
        yield standby
    finally:
        standby.remove()


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path, files):
    for option in OPTIONS.values():
        monkeypatch.delenv(option.variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", str(files / "server.pem"))


async def ask(url, query):
    connection = await (url if isinstance(url, Dialer) else Dialer(url)).connect(30, caching=True)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


def among(server, *ports):
    return server.url.replace(f"{HOST}:{server.port}", ",".join(f"{HOST}:{p}" for p in ports))


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=require&channel_binding=require",
        "sslmode=require&supa=base-pooler.x&pgbouncer=true&connection_limit=1&schema=public",
        "sslrootcert=system",
        "ssl=true",
        "ssl=require&prepared_statement_cache_size=0",
        "connect_timeout=10&keepalives=1&keepalives_idle=30&gssencmode=disable&sslsni=1",
        "load_balance_hosts=random&sslcertmode=allow&client_encoding=auto&sslsni=0",
    ],
)
async def test_a_pasted_url_connects_with_tls(server, query):
    assert await ask(f"{server.url}?{query}", TLS) == "TLSv1.2"


@pytest.mark.parametrize("scheme", ["postgresql+asyncpg", "jdbc:postgresql"])
async def test_runs_go_through_under_another_clients_scheme(server, scheme):
    url = server.url.replace("postgresql", scheme)
    await works(f"{url}?channel_binding=require&pgbouncer=true", None, "pasted")


@pytest.mark.parametrize(
    ("query", "setting", "value"),
    [
        ("options=-c%20work_mem%3D7MB", "work_mem", "7MB"),
        ("work_mem=9MB", "work_mem", "9MB"),
        ("tcp_user_timeout=9000", "tcp_user_timeout", "9000"),
        ("fallback_application_name=a", "application_name", "a"),
        ("fallback_application_name=a&application_name=b", "application_name", "b"),
        ("schema=Shop", "search_path", '"Shop"'),
    ],
)
async def test_settings_reach_the_server(server, query, setting, value):
    assert await ask(f"{server.url}?{query}", f"SHOW {setting}") == value


@pytest.mark.parametrize(
    "query",
    ["wrok_mem=1", "work_mem=much", "ssl=perhaps", "connect_timeout=soon", "service=absent"],
)
async def test_a_wrong_option_is_named(server, query):
    told = await refusal(server.password, log=f"{server.url}?{query}")
    assert query.partition("=")[0] in told.partition(query)[2] and "Check the login" not in told


@pytest.mark.parametrize("source", ["url", "variable", "service"])
@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("gssencmode", "require", "gssencmode"),
        ("require_auth", "scram-sha-256", "require_auth"),
        ("requirepeer", "postgres", "requirepeer"),
        ("sslcrldir", "lists", "sslcrldir"),
        ("sslcertmode", "require", "sslcertmode"),
        ("sslsni", "0", "sslsni"),
        ("channel_binding", "required", "channel_binding"),
        ("channel_binding", "require", "Hostname mismatch"),
        ("sslrootcert", "system", "Hostname mismatch"),
    ],
)
async def test_no_protection_is_dropped(server, monkeypatch, tmp_path, source, name, value, words):
    url = server.url.replace(HOST, "localhost") + "?sslmode=require"
    if source == "url":
        url += f"&{name}={value}"
    elif source == "variable":
        monkeypatch.setenv(OPTIONS[name].variable, value)
    else:
        (tmp_path / ".pg_service.conf").write_text(f"[mine]\n{name}={value}\n")
        url += "&service=mine"
    assert words in (await refusal(server.password, log=url)).partition(url.partition("?")[2])[2]


async def test_channel_binding_trusts_the_named_ca_or_else_the_system(server, files, monkeypatch):
    url = f"{server.url}?sslmode=require&channel_binding=require"
    assert "not trusted" in await refusal(log=f"{url}&sslrootcert={files}/other.pem")
    assert "TLS failed" in await refusal(log=f"{url}&ssl_min_protocol_version=TLSv1.3")
    assert "needs TLS" in await refusal(log=f"{url}&sslmode=disable")
    assert "Unix socket" in await refusal(log=f"{url}&host={files}")
    monkeypatch.setenv("SSL_CERT_FILE", str(files / "other.pem"))
    assert "not trusted" in await refusal(log=url)
    assert await ask(f"{url}&sslrootcert={files}/server.pem", TLS)


@pytest.mark.parametrize("query", ["ssl=true", "requiressl=1", "channel_binding=require"])
async def test_what_needs_tls_does_not_go_without(standby, monkeypatch, query):
    monkeypatch.setenv("PGSSLMODE", "disable")
    assert "does not offer TLS" in await refusal(log=f"{standby.url}?{query}")


async def test_direct_tls_is_not_traded_for_the_usual_kind(standby):
    with pytest.raises((InvalidSetting, ConnectionError), match="sslnegotiation=direct"):
        await ask(f"{standby.url}?sslnegotiation=direct", TLS)


async def test_the_address_as_psql_reads_it(server, standby):
    await sql(server.url, "CREATE USER odd PASSWORD 'a?b#c'")
    assert await ask(f"postgres://odd:a?b#c@{HOST}:{server.port}/postgres", "SELECT user") == "odd"
    assert await ask(f"{standby.url}?port={server.port}", PORT) == server.port
    by_address = server.url.replace(HOST, "localhost") + f"?hostaddr={HOST}"
    assert await ask(by_address, PORT) == server.port
    assert "Remove hostaddr" in await refusal(log=f"{by_address}&sslrootcert=system")


@pytest.mark.parametrize(
    ("rest", "hosts"),
    [
        ("%2Fsockets:6000/db", [("/sockets", 6000)]),
        ("localhost/db?host=/cloudsql/shop:west1:main", [("/cloudsql/shop:west1:main", 5432)]),
        ("[::1]:6000,b/db", [("::1", 6000), ("b", 5432)]),
        ("/db?host=::1,b&port=1,2", [("::1", 1), ("b", 2)]),
        ("a/db?user=ann@shop", [("a", 5432)]),
        ("", [(None, 5432)]),
    ],
)
def test_ways_to_write_hosts(rest, hosts):
    assert read_url(f"postgresql://{rest}", "it").hosts == hosts


async def test_a_silent_host_and_a_standby_are_passed_over(server, standby):
    calls = []

    async def listen(reader, writer):
        calls.append(writer)
        await reader.read()
        writer.close()

    async with await asyncio.start_server(listen, HOST) as silent:
        port = silent.sockets[0].getsockname()[1]
        dialer = Dialer(among(server, port, standby.port, server.port) + "?connect_timeout=2")
        assert [await ask(dialer, PORT) for _ in range(2)] == [server.port] * 2
    assert len(calls) == 1


async def test_standbys_alone_are_an_outage_unless_asked_for(server, standby):
    with pytest.raises(Unavailable, match="not a read-write server"):
        await make_database(among(server, standby.port, standby.port), "unused").open()
    both = among(server, server.port, standby.port)
    assert await ask(f"{both}?target_session_attrs=prefer-standby", PORT) == standby.port
    assert await ask(standby.url, PORT) == standby.port


async def test_hosts_in_random_order(server):
    twice = server.url.replace(f"{HOST}:", f"localhost:{server.port},{HOST}:")
    dialer, seen = Dialer(f"{twice}?load_balance_hosts=random"), set()
    for _ in range(40):
        await ask(dialer, PORT)
        seen.add(dialer._last.name)
        if len(seen) == 2:
            break
    assert seen == {"localhost", HOST}


async def test_latin1_refuses_only_the_text_that_it_cannot_hold(server):
    await sql(server.url, "CREATE DATABASE old ENCODING 'LATIN1' TEMPLATE template0")
    backend = Backend("", str(URL(server.url).with_path("old")), None, "old")
    graph, _ = single(lambda: None, name="шаг")
    async with serve(backend, graph) as runtime:
        wrong_id, wrong_label, run = await asyncio.gather(
            runtime.start(graph, id="заказ"),
            runtime.start(graph, labels={"city": "Київ"}),
            runtime.start(graph, id="café"),
            return_exceptions=True,
        )
        for error in (wrong_id, wrong_label):
            assert isinstance(error, InvalidValue) and "ENCODING 'UTF8'" in str(error)
        await run.result(PATIENCE)
    assert await sql(backend.log, "SELECT id, status FROM plait_old.runs") == [
        ("café", "completed")
    ]
