"""Queues that nothing needs are removed, and a removal at the worst moment loses nothing."""

import asyncio
from types import SimpleNamespace

import pytest

from plait import END, START, Client, Fail, Graph, RunFailed
from plait.client.session import session_of
from plait.dispatch.brokers.rabbitmq import broker as rabbit
from plait.engine import unused_queues
from plait.engine.unused_queues import UnusedQueues
from plait.protocol.errors import Unavailable
from tests.support.backends import Backend, queues
from tests.support.graphs import PATIENCE, State, serve
from tests.support.waiting import until


@pytest.fixture
def backend(request, tmp_path, rabbitmq_url, postgres_url, namespace):
    on_sqlite = getattr(request, "param", "") == "sqlite"
    log = f"sqlite:///{tmp_path}/plait.db" if on_sqlite else postgres_url
    return Backend("distributed", log, rabbitmq_url, namespace)


def version(number, body=lambda: {"count": 1}):
    graph = Graph("g", State, version=str(number))
    graph.chain(START, graph.wait("cue", into="approved"), graph.tool(body, name="work"), END)
    return graph


async def left(backend):
    names = await asyncio.to_thread(queues, backend.broker, backend.namespace)
    return {name.split(".", 2)[2] for name in names}


def of(*versions):
    return {"dead", *(f"g.{v}.{role}" for v in versions for role in ("router", "wait", "tool"))}


def remover(client, lease=0.0):
    connection = session_of(client).connection
    return UnusedQueues(connection.store, connection.broker, lease)


async def test_a_router_removes_old_versions_queues_and_their_runs_go_on_later(
    backend, monkeypatch
):
    monkeypatch.setattr(unused_queues, "GRACE", 0)
    tries = []

    def fails_once():
        tries.append(None)
        if len(tries) == 1:
            raise Fail("not now")

    old = version(1, fails_once)
    async with serve(backend, old, version(2)) as runtime:
        parked, failed = await runtime.start(old), await runtime.start(old)
        await asyncio.gather(parked.settled(PATIENCE), failed.settled(PATIENCE))
        await failed.signal("cue", True)
        with pytest.raises(RunFailed):
            await failed.result(PATIENCE)
    assert await left(backend) == of(1, 2)

    async with serve(backend, version(3), lease=1) as runtime:

        async def only_its_own():
            return await left(backend) == of(3)

        await until(only_its_own)
        runs = runtime.run(parked.id), runtime.run(failed.id)
        await runs[0].signal("cue", True)
        await runs[1].retry()
        async with serve(backend, old):
            await asyncio.gather(*(run.result(PATIENCE) for run in runs))
        await until(only_its_own)


@pytest.mark.parametrize("backend", ["sqlite", "postgres"], indirect=True)
async def test_a_queue_stays_for_its_grace_its_work_or_its_consumer(backend):
    graph = version(1)
    async with serve(backend, graph, version(2)):
        pass
    async with serve(backend, graph, roles=["tool"]) as runtime:  # with no router to interfere
        await runtime.start(graph)
        stranger = session_of(runtime).connection.broker.subscribe("g.2.tool")  # it has no lease
        await stranger.open()
        for _ in range(2):
            await remover(runtime).remove_due()
            assert "g.2.tool" in await left(backend)
        assert await left(backend) == {"dead", "g.1.router", "g.1.tool", "g.2.tool"}

        async with serve(backend, version(2), roles=["wait"]):
            await remover(runtime).remove_due()
        for _ in range(2):
            await remover(runtime, lease=PATIENCE).remove_due()
        assert "g.2.wait" in await left(backend)


async def test_a_queue_that_cannot_be_removed_holds_up_no_other(backend, monkeypatch):
    async with serve(backend, version(1)):
        pass
    async with serve(backend, version(2), roles=["tool"]) as runtime:
        broker = session_of(runtime).connection.broker
        remove = broker.remove

        async def refusing(queue):
            if queue == "g.1.router":
                raise Unavailable("It has no quorum.")
            return await remove(queue)

        monkeypatch.setattr(broker, "remove", refusing)
        for _ in range(3):
            await remover(runtime).remove_now_and_then()
        assert await left(backend) == {"dead", "g.1.router", "g.2.tool"}


@pytest.mark.parametrize("backend", ["sqlite", "postgres"], indirect=True)
async def test_no_two_processes_remove_a_queue_at_once(backend, monkeypatch):
    async with serve(backend, version(1)):
        pass
    async with Client(**backend.settings) as client:
        asked, answer = [], asyncio.Event()

        async def slow(queue):
            asked.append(queue)
            return await answer.wait()

        monkeypatch.setattr(session_of(client).connection.broker, "remove", slow)
        others = ["g.1.tool", "g.1.wait"]
        first = asyncio.create_task(remover(client).make_room(others))
        await until(lambda: asked)
        async with asyncio.timeout(PATIENCE):
            await remover(client).make_room(others)
            async with serve(backend, version(1), roles=["router"]):
                await remover(client, lease=PATIENCE).remove_due()  # it finds the queue in use
            await remover(client).make_room(others)
        answer.set()
        await first
        assert asked == ["g.1.router"]


async def test_a_queue_is_deleted_only_if_it_was_there_a_while_ago(backend, monkeypatch):
    async with Client(**backend.settings) as client:
        broker, subscriptions = session_of(client).connection.broker, []

        async def meanwhile(seconds):
            if seconds:
                subscriptions.append(broker.subscribe("late"))
                await subscriptions[-1].open()

        monkeypatch.setattr(rabbit, "asyncio", SimpleNamespace(sleep=meanwhile))
        assert await broker.remove("late")
        assert not subscriptions
        await broker.publish("late", b"")
        assert not await broker.remove("late")
        assert await left(backend) == {"dead", "late"}


async def test_queues_deleted_under_their_consumers_and_publishers_lose_no_step(backend):
    graph = version(1)
    async with serve(backend, graph) as runtime:
        broker = session_of(runtime).connection.broker

        async def delete(queue):  # as `remove` does, if a consumer comes just after it has looked
            async with broker._consuming.scratch_channel() as channel:
                await channel.queue_delete(broker._topology.name(queue))

        async def one():
            run = await runtime.start(graph)
            await run.settled(2 * PATIENCE)
            await run.signal("cue", True)
            return (await run.result(2 * PATIENCE)).count

        assert await one() == 1  # every queue has started, without which a deletion does harm
        counts = []
        for queue in sorted(of(1) - {"dead"}):
            *done, _ = await asyncio.gather(*(one() for _ in range(5)), delete(queue))
            counts += done
        assert counts == [1] * 15
