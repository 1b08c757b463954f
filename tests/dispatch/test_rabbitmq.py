"""What only RabbitMQ can do, or suffer."""

import asyncio
from contextlib import suppress

import aio_pika
import pytest
from structlog.testing import capture_logs
from yarl import URL

from plait.dispatch.brokers.rabbitmq import link, topology
from plait.protocol.errors import Unavailable
from tests.support.messages import dead_bodies, receive, take
from tests.support.waiting import until


@pytest.fixture
async def admin(rabbitmq_url):
    async with await aio_pika.connect(rabbitmq_url) as connection:
        yield await connection.channel()


async def test_brokers_meet_in_a_namespace_and_only_there(rabbitmq_url, namespace, connect, admin):
    stranger = await connect(rabbitmq_url, f"{namespace}_2")
    await stranger.publish("q", b"theirs")
    await (await connect(rabbitmq_url)).publish("q", b"ours")
    try:
        assert await take((await connect(rabbitmq_url)).subscribe("q")) == [b"ours"]
    finally:
        for name in ("q", "dead"):
            await admin.queue_delete(f"plait.{namespace}_2.{name}")


async def test_a_publisher_declares_a_deleted_queue_again(rabbitmq_url, namespace, connect, admin):
    broker = await connect(rabbitmq_url)
    await broker.publish("q", b"lost")
    await admin.queue_delete(f"plait.{namespace}.q")
    await asyncio.gather(*(broker.publish("q", b"kept") for _ in range(10)))
    assert await take(broker.subscribe("q"), 10) == [b"kept"] * 10


@pytest.mark.parametrize("paused", [False, True], ids=["live", "paused"])
async def test_a_consumer_declares_a_deleted_queue_again(
    paused, rabbitmq_url, namespace, connect, admin
):
    broker = await connect(rabbitmq_url)
    subscription = broker.subscribe("q")
    await broker.publish("q", b"before")
    held = await receive(subscription)
    if paused:
        await subscription.pause()
    await admin.queue_delete(f"plait.{namespace}.q")
    await held.ack()
    taking = asyncio.create_task(take(subscription))

    async def routed():  # by a publisher that declares nothing
        message = aio_pika.Message(b"after")
        with suppress(aio_pika.exceptions.DeliveryError):
            reply = await admin.default_exchange.publish(message, f"plait.{namespace}.q")
            return getattr(reply, "name", None) == "Basic.Ack"

    await until(routed)
    assert await taking == [b"after"]


async def test_a_message_that_kills_every_consumer_is_set_aside(rabbitmq_url, connect, monkeypatch):
    monkeypatch.setattr(topology, "DELIVERY_LIMIT", 2)
    broker = await connect(rabbitmq_url)
    await broker.publish("q", b"poison")
    for _ in range(3):
        subscription = broker.subscribe("q")
        await receive(subscription)
        await subscription.close()
    assert await until(lambda: dead_bodies(broker)) == [b"poison"]


async def test_a_queue_with_other_settings_fails_alone(rabbitmq_url, namespace, connect, admin):
    await admin.declare_queue(f"plait.{namespace}.foreign", durable=True)
    broker = await connect(rabbitmq_url)
    with pytest.raises(Unavailable, match="inequivalent"):
        await broker.publish("foreign", b"")
    await broker.publish("q", b"fine")
    assert await take(broker.subscribe("q")) == [b"fine"]


async def test_a_publish_that_is_never_confirmed_times_out(rabbitmq_url, connect, monkeypatch):
    url, flowing = URL(rabbitmq_url), asyncio.Event()
    flowing.set()

    async def copy(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                await flowing.wait()
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(url.host, url.port or 5672)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(relay, "127.0.0.1") as proxy:
        port = proxy.sockets[0].getsockname()[1]
        broker = await connect(str(url.with_host("127.0.0.1").with_port(port)))
        await broker.publish("q", b"before")
        flowing.clear()
        with monkeypatch.context() as patch, pytest.raises(Unavailable, match="no answer"):
            patch.setattr(link, "TIMEOUT", 0.2)
            await broker.publish("q", b"stalled")
        flowing.set()
        await broker.publish("q", b"after")
        await broker.close()


async def test_a_restart_loses_nothing_and_is_reported_once(own_rabbitmq, connect, caplog):
    broker = await connect(own_rabbitmq.url)
    busy, idle = broker.subscribe("busy"), broker.subscribe("idle")
    for queue in ("busy", "idle", "unread"):
        await broker.publish(queue, queue.encode())
    held = await receive(busy)
    await take(idle)
    waiting = asyncio.create_task(idle.get())

    with capture_logs() as logs:
        await asyncio.to_thread(own_rabbitmq.stop)
        await held.ack()
        with pytest.raises(Unavailable):
            await broker.publish("idle", b"refused")
        await asyncio.to_thread(own_rabbitmq.start)
        assert await take(busy) == [b"busy"]
        assert await take(broker.subscribe("unread")) == [b"unread"]
        await broker.publish("idle", b"after")
        assert (await asyncio.wait_for(waiting, 30)).body == b"after"

    assert [entry["log_level"] for entry in logs] == ["warning", "info"]
    assert own_rabbitmq.password not in str(logs)
    assert caplog.records == []


async def test_everything_is_declared_again_after_a_wipe(own_rabbitmq, connect):
    broker = await connect(own_rabbitmq.url)
    subscription = broker.subscribe("q")
    await broker.publish("q", b"before")
    await broker.publish("unread", b"lost")
    await take(subscription)

    await asyncio.to_thread(own_rabbitmq.wipe)
    await broker.publish("unread", b"new")
    assert await take(broker.subscribe("unread")) == [b"new"]
    await broker.publish("q", b"after")
    await (await receive(subscription)).dead_letter()
    assert await until(lambda: dead_bodies(broker)) == [b"after"]
