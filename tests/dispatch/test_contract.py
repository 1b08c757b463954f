"""What every broker must do."""

import asyncio

import aio_pika
import pytest
from aiormq.exceptions import ChannelNotFoundEntity

from plait.protocol.errors import Unavailable
from tests.support.messages import dead_bodies, numbered, receive, take
from tests.support.waiting import until


@pytest.fixture(params=["memory", "rabbitmq"])
def url(request):
    return request.getfixturevalue("rabbitmq_url") if request.param == "rabbitmq" else None


@pytest.fixture
async def broker(url, connect):
    return await connect(url)


async def fill(broker, bodies):
    for body in bodies:
        await broker.publish("q", body)


async def test_only_rabbitmq_is_shared(broker, url):
    assert broker.shared == (url is not None)


async def test_messages_wait_for_a_consumer_and_come_in_order(broker):
    bodies = [b"", b"\0\xff", bytes(1 << 20), *numbered(10)]
    await fill(broker, bodies)
    assert await take(broker.subscribe("q"), len(bodies)) == bodies


async def test_a_consumer_waits_for_a_message(broker):
    taken, _ = await asyncio.gather(take(broker.subscribe("q")), broker.publish("q", b"late"))
    assert taken == [b"late"]


async def test_queues_are_separate_whatever_their_names(broker):
    names = ["refund.1.tool.payments", "a+b", "a*b", "x" * 300 + "1", "x" * 300 + "2"]
    for name in names:
        await broker.publish(name, name.encode())
    for name in reversed(names):
        assert await take(broker.subscribe(name)) == [name.encode()]


async def test_concurrent_publishes_reach_competing_consumers_once_each(broker):
    bodies = numbered(300)
    await asyncio.gather(*(broker.publish("q", body) for body in bodies))

    async def consume():
        subscription = broker.subscribe("q")
        taken = await take(subscription, 100)
        await subscription.pause()
        return taken

    shares = await asyncio.gather(consume(), consume(), consume())
    assert sorted(body for share in shares for body in share) == bodies


async def test_closing_gives_back_only_what_is_unsettled(broker):
    await fill(broker, [b"done", b"held", b"unseen"])
    first = broker.subscribe("q")
    await take(first)
    held = await receive(first)
    await first.close()
    await held.ack()  # too late, and harmless
    assert sorted(await take(broker.subscribe("q"), 2)) == [b"held", b"unseen"]


async def test_a_message_that_was_given_back_is_marked_as_redelivered(broker):
    await fill(broker, [b"same"])
    first = broker.subscribe("q")
    assert (await receive(first)).redelivered is False
    await first.close()
    second = broker.subscribe("q")
    again = await receive(second)
    assert (again.body, again.redelivered) == (b"same", True)
    await broker.publish("q", again.body)
    assert (await receive(second)).redelivered is False


async def test_purging_drops_only_what_waits_in_that_queue(broker):
    await broker.publish("other", b"kept")
    await fill(broker, [b"held"])
    holder = broker.subscribe("q")
    await receive(holder)
    await holder.pause()
    await fill(broker, numbered(10))
    await broker.purge("q")
    await holder.close()
    await fill(broker, [b"later"])
    assert sorted(await take(broker.subscribe("q"), 2)) == [b"held", b"later"]
    assert await take(broker.subscribe("other")) == [b"kept"]


async def test_purging_a_queue_that_does_not_exist_creates_none(broker, url, namespace):
    await broker.purge("q")
    if url:
        async with await aio_pika.connect(url) as connection:
            with pytest.raises(ChannelNotFoundEntity):
                await (await connection.channel()).get_queue(f"plait.{namespace}.q")
    else:
        assert not broker._queues
    await fill(broker, [b"first"])
    assert await take(broker.subscribe("q")) == [b"first"]


async def test_pausing_gives_back_what_was_fetched_ahead_but_not_what_is_held(broker):
    bodies = numbered(8)
    await fill(broker, bodies)
    busy, idle = broker.subscribe("q"), broker.subscribe("q")
    held = await receive(busy)
    await busy.pause()
    assert sorted(await take(idle, 7)) == bodies[1:]
    await idle.close()
    await held.ack()
    await broker.publish("q", b"next")
    assert await take(busy) == [b"next"]


async def test_pausing_after_every_message_loses_and_repeats_none(broker):
    bodies = numbered(60)
    await fill(broker, bodies)
    subscription, taken = broker.subscribe("q"), []
    for _ in bodies:
        taken += await take(subscription)
        await subscription.pause()
    assert sorted(taken) == bodies


async def test_pausing_does_not_strand_a_waiting_get(broker):
    subscription = broker.subscribe("q")
    waiting = asyncio.create_task(subscription.get())
    await asyncio.sleep(0)
    await subscription.pause()
    await broker.publish("q", b"wanted")
    assert (await asyncio.wait_for(waiting, 30)).body == b"wanted"


async def test_cancelling_get_at_any_moment_loses_nothing(broker):
    bodies = numbered(40)
    subscription, taken = broker.subscribe("q"), []
    async with asyncio.timeout(30), asyncio.TaskGroup() as group:
        group.create_task(fill(broker, bodies))
        while len(taken) < len(bodies):
            getting = asyncio.create_task(subscription.get())
            await asyncio.wait([getting], timeout=0.001 * (len(taken) % 3))
            if not getting.cancel():
                taken.append(getting.result().body)
                await getting.result().ack()
    assert taken == bodies


async def test_cancelling_one_publish_does_not_fail_the_others(broker):
    await broker.publish("q", b"first")
    doomed = asyncio.create_task(broker.publish("new", b"maybe"))
    await broker.publish("q", b"second")
    doomed.cancel()
    await broker.publish("q", b"third")
    await broker.publish("new", b"fourth")
    assert await take(broker.subscribe("q"), 3) == [b"first", b"second", b"third"]


async def test_dead_letters_stop_nobody_and_survive_being_read(broker):
    assert await dead_bodies(broker) == []
    bad = numbered(5)
    await fill(broker, [*bad, b"good"])
    subscription = broker.subscribe("q")
    for _ in bad:
        await (await receive(subscription)).dead_letter()
    assert await take(subscription) == [b"good"]

    async def all_arrived():
        return len(await dead_bodies(broker)) == len(bad)

    await until(all_arrived)
    for _ in range(25):  # past RabbitMQ's default delivery limit
        assert await dead_bodies(broker) == bad


async def test_only_the_first_settlement_counts(broker):
    await fill(broker, [b"one", b"two"])
    subscription = broker.subscribe("q")
    one, two = await receive(subscription), await receive(subscription)
    await one.ack()
    await one.dead_letter()
    await two.dead_letter()
    assert await until(lambda: dead_bodies(broker)) == [b"two"]


async def test_a_closed_broker_refuses_work_and_wakes_its_consumers(broker):
    waiting = asyncio.create_task(broker.subscribe("q").get())
    await broker.publish("other", b"")
    await broker.close()
    for refused in (
        waiting,
        broker.subscribe("q").get(),
        broker.publish("q", b""),
        broker.purge("q"),
    ):
        with pytest.raises(Unavailable, match="closed"):
            await refused
