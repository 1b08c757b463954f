"""A broker that cannot be used says why, and never shows its password."""

import asyncio
import subprocess
import sys
import traceback

import pytest
from yarl import URL

from plait.dispatch.brokers import MemoryBroker, make_broker
from plait.dispatch.brokers.rabbitmq import link
from plait.protocol.errors import InvalidSetting, Unavailable
from scripts.servers.base import free_port

PASSWORD = "hunter2"


async def refusal(url, kind):
    with pytest.raises(kind) as caught:
        await make_broker(str(url), "unused").open()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize("url", [None, "", "memory://"])
def test_no_url_means_in_process(url):
    assert isinstance(make_broker(url, "unused"), MemoryBroker)


def test_the_in_process_broker_does_not_load_aio_pika():
    program = (
        "import sys, plait.dispatch.brokers as b; b.make_broker(None, 'n'); print(*sys.modules)"
    )
    assert "aio_pika" not in subprocess.check_output([sys.executable, "-c", program], text=True)


@pytest.mark.parametrize(
    "url",
    [
        "redis://ann:{}@127.0.0.1",
        "ann:{}@127.0.0.1",
        "amqp://",
        "amqp://ann:{}",
        "amqp://ann:{}@",
        "amqp://ann:{}@127.0.0.1:port",
        "amqp://ann:{}@127.0.0.1:99999",
        "amqp://ann:12/{}@127.0.0.1",
        "amqp://ann:{}@[::1",
    ],
)
def test_a_malformed_url_is_refused_before_any_connection(url):
    with pytest.raises(InvalidSetting, match="amqp://user:password@host") as caught:
        make_broker(url.format(PASSWORD), "unused")
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


async def test_a_server_that_is_down():
    address = f"127.0.0.1:{free_port()}"
    assert address in await refusal(f"amqp://ann:{PASSWORD}@{address}", Unavailable)


async def test_a_server_that_never_answers(monkeypatch):
    monkeypatch.setattr(link, "CONNECT_TIMEOUT", 0.2)

    async def listen(reader, writer):
        await reader.read()
        writer.close()

    async with await asyncio.start_server(listen, "127.0.0.1") as server:
        url = f"amqp://ann:{PASSWORD}@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        assert "no answer in 0.2 s" in await refusal(url, Unavailable)


async def test_a_wrong_password(rabbitmq_url):
    url = URL(rabbitmq_url).with_password(PASSWORD)
    assert "refused the login" in await refusal(url, InvalidSetting)


async def test_a_wrong_virtual_host(rabbitmq_url):
    url = URL(rabbitmq_url).with_path("/absent")
    message = await refusal(url, InvalidSetting)
    assert "refused the virtual host" in message
    assert f":{url.password}@" not in message
