"""Roles as separate processes that come and go."""

import pytest

from plait.client.session import session_of
from plait.protocol.names import queue_name
from tests.engine import app
from tests.engine.ledger import assert_paid_once, lines, results, start
from tests.support.messages import dead_bodies
from tests.support.shell import Shell
from tests.support.waiting import until

distributed = pytest.mark.parametrize("backend", ["distributed"], indirect=True)


async def test_each_role_in_a_process_of_its_own(client, workers, tmp_path):
    runs = await start(client, app.desk, 3)
    for role in ("router", "model", "wait", "tool"):
        workers.spawn(role, graph="desk")
    for run in runs:
        assert (await run.settled(timeout=60)).status == "waiting"
        await run.signal("approval", True)
    await assert_paid_once(tmp_path, runs, [3])
    assert len({event.actor for event in await runs[0].events()}) == 5  # with this client


@pytest.mark.parametrize(("flag", "module"), [("", "uvloop"), ("--no-uvloop", "asyncio")])
def test_a_worker_runs_on_uvloop_unless_told_not_to(tmp_path, flag, module):
    shell = Shell(tmp_path)
    shell.write(
        "app.py", "import asyncio, os\nos.write(1, repr(type(asyncio.get_running_loop())).encode())"
    )
    assert shell(f"plait worker app.py {flag}", exits=2).stdout.startswith(f"<class '{module}")


async def test_parked_runs_go_on_after_no_process_was_alive(client, workers, tmp_path):
    worker = await workers.start()
    answered = await client.start(app.desk, {}, id="answered")
    assert (await answered.settled(timeout=60)).status == "waiting"
    late = await client.start(app.hurried, {}, id="late")
    await late.settled(timeout=60)
    worker.kill()
    question = (await late.events())[-1]
    assert question.type == "question"

    async def overdue():
        return await session_of(client).store.read_time() > question.data["deadline"]

    await answered.signal("approval", True)
    await until(overdue)
    workers.spawn()
    assert (await answered.result(timeout=60)).approved
    assert not (await late.result(timeout=60)).approved
    assert lines(tmp_path) == ["answered 3", "late 2"]


async def test_two_routers_and_two_tool_workers_do_nothing_twice(client, workers, tmp_path):
    for role in ("router", "router", "tool", "tool"):
        workers.spawn(role, graph="plain", concurrency=4)
    for worker in workers.started:
        await worker.ready()
    runs = await start(client, app.plain, 20, gated="1")
    await until(lambda: len(lines(tmp_path, "at-gate")) == 8)  # both are full
    (tmp_path / "gate").touch()
    await assert_paid_once(tmp_path, runs)
    assert await results(runs) == ["success"] * 200


async def test_sigterm_drains_and_leaves_nothing_in_doubt(client, workers, tmp_path):
    runs = await start(client, app.plain, 10, gated="1")
    leaving = workers.spawn(graph="plain", concurrency=4)
    await until(lambda: len(lines(tmp_path, "at-gate")) == 4, timeout=60)
    leaving.terminate()
    await until(lambda: leaving.logged("draining"))
    await workers.start(graph="plain")
    await until(lambda: len(lines(tmp_path, "at-gate")) == 10)  # the rest have passed to it
    (tmp_path / "gate").touch()
    assert await leaving.exit_code() == 0
    await assert_paid_once(tmp_path, runs)
    assert await results(runs) == ["success"] * 100
    events = [event for run in runs for event in await run.events() if event.type == "claim"]
    assert sum(f":{leaving.process.pid}:" in event.actor for event in events) == 4


async def test_a_backlog_is_no_loss_and_a_long_tool_keeps_its_claim(client, workers, tmp_path):
    for worker in [workers.spawn(r, graph="single", concurrency=2) for r in ("router", "tool")]:
        await worker.ready()
    runs = await start(client, app.single, 30, gated="1")
    await until(lambda: len(lines(tmp_path, "at-gate")) == 2)
    log = session_of(client).store
    began = await log.read_time()

    async def two_leases_have_passed():
        return await log.read_time() > began + 4

    await until(two_leases_have_passed)
    (tmp_path / "gate").touch()
    await assert_paid_once(tmp_path, runs, [1])
    assert await results(runs) == ["success"] * 30
    assert workers.started[1].logged("sent lost work again") == []


@distributed
async def test_an_undecodable_message_is_dead_lettered_and_stops_nobody(client, workers, tmp_path):
    worker = await workers.start(graph="single")
    broker, junk = session_of(client).connection.broker, [b"\xc1", b"", b"\x92\x01\x91\x91\xa3odd"]
    for role in ("router", "tool"):
        for body in junk:
            await broker.publish(queue_name("single", "1", role), body)
    await assert_paid_once(tmp_path, await start(client, app.single, 3), [1])

    async def all_set_aside():
        return sorted(await dead_bodies(broker)) == sorted(junk * 2)

    await until(all_set_aside)
    assert worker.alive
