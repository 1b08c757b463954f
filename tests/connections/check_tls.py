"""Both servers behind a private CA, each demanding a client certificate."""

import os
import re
import socket
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from yarl import URL

from plait.credentials import HUNG_UP
from plait.protocol.errors import Unavailable
from scripts.servers import POSTGRES, RABBITMQ
from scripts.servers.base import HOST, USER, free_port
from scripts.servers.native import Postgres, RabbitMQ
from scripts.servers.programs import locate, unprivileged
from tests.support.connections import refusal, works
from tests.support.shell import Shell
from tests.support.waiting import until, wait_for

APP = """
from pydantic import BaseModel
from plait import END, START, Graph

class State(BaseModel):
    n: int = 0

graph = Graph("idle", State)

@graph.tool
def rest(state: State): ...

graph.chain(START, rest, END)
"""
GOOD = {"ca": "ca.pem", "cert": "client.pem", "key": "client.key"}
NAMES = {
    "log": {"ca": "sslrootcert", "cert": "sslcert", "key": "sslkey"},
    "broker": {"ca": "cafile", "cert": "certfile", "key": "keyfile"},
}


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@pytest.fixture(scope="module")
def files():
    with tempfile.TemporaryDirectory(prefix="plait-tls-") as folder:

        def issue(name, subject, more, key="-nodes"):
            line = (
                f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2 {key} "
                f"-keyout {name}.key -out {name}.pem -subj /CN={subject} {more}"
            )
            subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)

        leaf = "-CA {0}.pem -CAkey {0}.key -addext basicConstraints=CA:FALSE".format
        for ca in ("ca", "other"):
            issue(ca, ca, "-addext keyUsage=keyCertSign")
        issue("server", "server", f"{leaf('ca')} -addext subjectAltName=IP:{HOST}")
        issue("client", USER, leaf("ca"))
        issue("locked", USER, leaf("ca"), key="-passout pass:hunter2")
        issue("stranger", USER, leaf("other"))
        Path(folder, "hba").write_text(f"hostssl all all {HOST}/32 cert\n")
        if account := unprivileged():
            for path in (folder, *Path(folder).iterdir()):
                os.chown(path, account["user"], account["group"])
        yield Path(folder)


@pytest.fixture(scope="module")
def servers(files):
    postgres, rabbit = Postgres(locate(POSTGRES)), RabbitMQ(locate(RABBITMQ))
    port = free_port()
    try:
        rabbit.settings = {
            "listeners.ssl.default": f"{HOST}:{port}",
            "ssl_options.cacertfile": files / "ca.pem",
            "ssl_options.certfile": files / "server.pem",
            "ssl_options.keyfile": files / "server.key",
            "ssl_options.verify": "verify_peer",
            "ssl_options.fail_if_no_peer_cert": "true",
            "auth_mechanisms.1": "PLAIN",
            "auth_mechanisms.2": "EXTERNAL",
            "ssl_cert_login_from": "common_name",
        }
        postgres.settings = {
            "ssl": "on",
            "ssl_ca_file": files / "ca.pem",
            "ssl_cert_file": files / "server.pem",
            "ssl_key_file": files / "server.key",
            "hba_file": files / "hba",
        }
        postgres.kind = replace(POSTGRES, reply=b"E")  # it refuses a greeting in the clear
        postgres.start()
        rabbit.start()
        wait_for(lambda: listens(port))  # it opens after the plain one
        yield {
            "log": URL(postgres.url),
            "broker": URL(rabbit.url).with_scheme("amqps").with_port(port),
            "plain broker": URL(rabbit.url).with_scheme("amqps"),
        }
    finally:
        postgres.remove()
        rabbit.remove()


@pytest.fixture
def url(servers, files):
    def make(which, host=HOST, **changes):
        chosen = {NAMES[which][k]: str(files / v) for k, v in (GOOD | changes).items() if v}
        return servers[which].with_host(host).with_query(chosen)

    return make


async def test_runs_go_through(url):
    await works(str(url("log").with_password(None)), str(url("broker")), "tls", runs=3)


async def test_a_certificate_is_the_brokers_login(url):
    broker = url("broker").with_user(None).update_query(auth="external")
    await works(str(url("log")), str(broker), "external")


@pytest.mark.parametrize("which", NAMES)
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ca": "other.pem"}, "not trusted"),
        ({"host": "localhost"}, "Hostname mismatch"),
        ({"ca": "absent.pem"}, "cannot be read"),
        ({"ca": "hba"}, "PEM files"),
        ({"key": "stranger.key"}, "key values mismatch"),
        ({"cert": "locked.pem", "key": "locked.key"}, "unusable key"),
        ({"cert": None, "key": None}, "requires a valid client certificate|certificate required"),
        ({"cert": "stranger.pem", "key": "stranger.key"}, "unknown ca"),
    ],
    ids=str,
)
async def test_a_refusal_is_final_and_says_why(url, which, changes, words):
    wrong = url(which, **changes)
    settings = {"log": str(url("log")), which: str(wrong)}

    async def attempt():
        """As a starting worker does. The outage on the way must point at the certificate too."""
        try:
            return await refusal(wrong.password, "PRIVATE KEY", **settings)
        except Unavailable as error:
            assert "cert" in changes and HUNG_UP in str(error)

    message = await until(attempt)
    why = message.rpartition(str(wrong).rpartition("@")[2])[2]
    assert re.search(words, why), why


async def test_a_private_ca_is_not_trusted_unasked(url):
    log = url("log", ca=None).update_query(sslmode="verify-full")
    assert "sslrootcert=" in await refusal(log.password, log=str(log))
    broker = url("broker", ca=None)
    assert "not trusted" in await refusal(broker.password, log=str(url("log")), broker=str(broker))


async def test_a_port_without_tls(url, servers, postgres_url):
    log = URL(postgres_url).with_query(sslmode="require")
    assert "does not offer TLS" in await refusal(log.password, log=str(log))
    broker = servers["plain broker"]
    assert "speaks TLS" in await refusal(broker.password, log=str(url("log")), broker=str(broker))


@pytest.mark.parametrize("which", NAMES)
def test_a_worker_does_not_wait_for_trust(url, tmp_path, which):
    env = {f"PLAIT_{name.upper()}": str(url(name)) for name in NAMES}
    shell = Shell(tmp_path, env | {f"PLAIT_{which.upper()}": str(url(which, ca="other.pem"))})
    shell.write("app.py", APP)
    assert "not trusted" in " ".join(shell("plait worker app.py", exits=2).stderr.split())
