"""Tenants take turns, and priorities get shares. Every bound is a count of steps, not a time."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import TypedDict

import pytest

from plait import END, START, Client, Context, Graph, InvalidGraph, InvalidValue, Runtime
from plait.admin import Admin
from plait.admin.metrics import render_metrics
from plait.client.session import session_of
from plait.dispatch import backlog
from plait.protocol.shares import Turns, line_of
from plait.store.database import Script
from plait.testing import sandbox
from tests.support.api import serving
from tests.support.shell import Shell


class State(TypedDict, total=False):
    n: int


class Desk:
    """A graph whose steps note whose they are, and start only while the desk is open."""

    def __init__(self, steps=1, pause=None, endless=False):
        self.graph, self.served, self.open = (
            Graph("desk", State, max_steps=None),
            [],
            asyncio.Event(),
        )
        self.inside, self.most, self._moved = 0, 0, asyncio.Event()
        first = [START]
        if pause:
            self.graph.sleep("rest", pause)
            first.append("rest")
        nodes = [self.graph.tool(self._serve, name=f"step{n}") for n in range(steps)]
        if endless:  # for runs that are given an `n`
            self.graph.edge(nodes[-1], nodes[0], when=lambda state: "n" in state)
        self.graph.chain(*first, *nodes, END)

    async def _serve(self, state: State, ctx: Context):
        self.inside += 1
        self.most = max(self.most, self.inside)
        await self.open.wait()
        self.inside -= 1
        self.served.append(ctx.tenant)
        self._moved.set()

    async def until(self, condition):
        self.open.set()
        async with asyncio.timeout(60):
            while not condition(self.served):
                self._moved.clear()
                await self._moved.wait()


async def burst(client, graph, count, **options):
    return await asyncio.gather(*(client.start(graph, **options) for _ in range(count)))


async def queue_of(client, role):
    [queue] = [each for each in (await Admin(client).status()).queues if each.role == role]
    return queue


async def until_scheduled(client, count):
    while (await queue_of(client, "tool")).scheduled != count:
        await asyncio.sleep(0.05)


@asynccontextmanager
async def backed_up(backend, desk, *bursts, concurrency=16):
    """A runtime in whose tool queue all of these runs wait."""
    async with Runtime(desk.graph, concurrency=concurrency, **backend.settings) as runtime:
        for count, options in bursts:
            await burst(runtime, desk.graph, count, **options)
        waiting = sum(count for count, _ in bursts) - concurrency
        async with asyncio.timeout(60):
            while (await queue_of(runtime, "tool")).scheduled != waiting or (
                desk.inside < concurrency
            ):
                await asyncio.sleep(0.05)
        try:
            yield runtime
        finally:
            desk.open.set()


async def test_another_tenant_is_done_before_500_steps_of_a_burst(backend):
    desk = Desk(steps=3)
    async with backed_up(backend, desk, (400, {"tenant": "busy"})) as runtime:
        await runtime.start(desk.graph, tenant="other")
        await desk.until(lambda served: served.count("other") == 3)
    before = len(desk.served) - desk.served[::-1].index("other")
    assert before < 500
    assert desk.most == 16


async def test_a_router_takes_turns_too(backend, monkeypatch):
    monkeypatch.setattr(backlog, "LEAST", 8)
    desk = Desk()
    async with Client(**backend.settings) as client:
        await burst(client, desk.graph, 200, tenant="busy")
        other = await client.start(desk.graph, tenant="other")
        assert (await queue_of(client, "router")).tenants == {"busy": 200, "other": 1}
    routed = []
    runtime = Runtime(desk.graph, roles=["router"], concurrency=1, **backend.settings)
    async with runtime, asyncio.timeout(60):
        hooks = session_of(runtime).store.hooks
        hooks.after_commit.append(lambda changes: routed.extend(e.run for e in changes.events))
        while len(await runtime.run(other.id).events()) < 2:
            await asyncio.sleep(0.02)
    assert other.id not in routed[50:]


async def test_a_lower_number_gets_more_and_the_highest_is_not_starved(backend, monkeypatch):
    monkeypatch.setattr(backlog, "LEAST", 8)
    desk = Desk()
    bursts = [(120, {"tenant": f"p{each}", "priority": each}) for each in (1, 3, 5)]
    async with backed_up(backend, desk, (30, {}), *bursts, concurrency=2):
        await desk.until(lambda served: served.count("p1") >= 100)
    until = [n for n, tenant in enumerate(desk.served) if tenant == "p1"][99]
    shares = Counter(desk.served[:until])
    assert 4 <= shares["p5"] <= 8
    assert 9 <= shares["p3"] <= 16  # it shares its quarter with the runs that have no tenant


async def test_more_timers_than_a_queue_holds_may_end_together(monkeypatch):
    monkeypatch.setattr(backlog, "LEAST", 8)
    monkeypatch.setattr(backlog, "PER_PLACE", 0)
    desk = Desk(pause="1h")
    desk.open.set()
    async with sandbox(desk.graph) as box:
        runs = await burst(box, desk.graph, 100, tenant="busy")
        runs += await burst(box, desk.graph, 1, tenant="other")
        await box.skip("2h")
        await asyncio.gather(*(run.result(30) for run in runs))
    assert len(desk.served) == 101


async def test_a_lone_tenant_keeps_every_place_and_commits_most_steps_once(backend):
    desk, claims = Desk(steps=4), Counter()

    def count(changes):
        ended = {event.run for event in changes.events if event.type == "outcome"}
        claims.update(event.run in ended for event in changes.events if event.type == "claim")

    async with backed_up(backend, desk, (300, {"tenant": "busy"})) as runtime:
        session_of(runtime).store.hooks.after_commit.append(count)
        await desk.until(lambda served: len(served) >= 400)
    assert desk.most == 16
    assert claims[True] > claims[False]


async def test_runs_under_way_pass_their_own_backlog_between_services(
    postgres_url, rabbitmq_url, namespace
):
    desk, sent = Desk(steps=4), []
    settings = {"log": postgres_url, "broker": rabbitmq_url, "namespace": namespace}
    async with (
        Runtime(desk.graph, roles=["router"], **settings) as router,
        Runtime(desk.graph, roles=["tool"], concurrency=16, **settings),
    ):
        await burst(router, desk.graph, 400, tenant="busy")
        await until_scheduled(router, 400 - 16)
        session_of(router).store.hooks.after_commit.append(lambda news: sent.extend(news.messages))
        await desk.until(lambda served: len(served) >= 600)
    assert len(sent) > 200


async def test_endless_runs_do_not_pass_their_own_backlog_for_good(tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "LEAST", 16)
    desk, log = Desk(endless=True), f"sqlite:///{tmp_path}/log.db"
    async with Runtime(desk.graph, concurrency=1, drain=0, log=log) as runtime:
        await burst(runtime, desk.graph, 17, input={"n": 0})
        await until_scheduled(runtime, 16)
        runs = await burst(runtime, desk.graph, 8)
        await until_scheduled(runtime, 24)
        desk.open.set()
        await asyncio.gather(*(run.result(60) for run in runs))


async def test_a_half_full_queue_takes_what_two_tenants_have_held_back(tmp_path):
    """It is not crowded, so the endless runs go straight to it, and it never gets shorter."""
    desk, log = Desk(endless=True), f"sqlite:///{tmp_path}/log.db"
    async with (
        Runtime(desk.graph, concurrency=1, drain=0, log=log) as runtime,
        Client(log=log) as client,
    ):
        runs = [await client.start(desk.graph, tenant=it, breakpoints="step0") for it in "ab"]
        await asyncio.gather(*(run.settled(60) for run in runs))
        await burst(runtime, desk.graph, 40, input={"n": 0})
        await until_scheduled(runtime, 39)
        await asyncio.gather(*(run.resume() for run in runs))
        await desk.until(lambda served: {"a", "b"} <= set(served) or len(served) > 300)
    assert {"a", "b"} <= set(desk.served)


async def test_many_tenants_get_a_turn_each_before_any_gets_two(backend, monkeypatch):
    monkeypatch.setattr(backlog, "LEAST", 8)
    desk, tenants = Desk(), [f"t {n}'%" for n in range(30)]
    bursts = [(4, {"tenant": tenant}) for tenant in tenants]
    async with backed_up(backend, desk, (30, {}), *bursts, concurrency=1) as runtime:
        assert len((await Admin(runtime).status()).queues) == 2
        await desk.until(lambda served: len(served) == 150)
    assert set([tenant for tenant in desk.served if tenant][:40]) == set(tenants)


async def test_status_metrics_and_the_doctor_see_what_is_held_back(backend, tmp_path):
    desk = Desk()
    bursts = (150, {"tenant": "busy"}), (3, {"tenant": "other", "priority": 5}), (2, {})
    async with backed_up(backend, desk, *bursts) as runtime:
        assert (await queue_of(runtime, "tool")).tenants == {"busy": 134, "other": 3}
        metrics = (await render_metrics(session_of(runtime).connection)).decode()
        said = await asyncio.to_thread(Shell(tmp_path, backend.env), "plait status")
        await asyncio.to_thread(Shell(tmp_path, backend.env), "plait doctor")
    [line] = [it for it in metrics.splitlines() if "backlog_steps{" in it and '"tool"' in it]
    assert line.endswith(" 139.0")
    rows = [line.split() for line in said.stdout.splitlines()]
    assert ["desk.1.tool", "busy", "134"] in rows
    assert ["desk.1.tool", "(the", "rest)", "2"] in rows


async def test_runs_that_cannot_be_read_do_not_fill_a_queue_for_good(backend, monkeypatch):
    monkeypatch.setattr(backlog, "LEAST", 4)
    desk = Desk()
    desk.open.set()

    def damage():
        yield Script("UPDATE plait.events SET envelope = substr(envelope, 1, 9)")

    async with Client(**backend.settings) as client:
        await burst(client, desk.graph, 6)
        await session_of(client).store.database.transact(damage)
        sound = await client.start(desk.graph)
        async with Runtime(desk.graph, concurrency=1, **backend.settings):
            await sound.result(60)


def test_each_priority_has_twice_the_turns_of_the_next():
    lines = {priority: [line_of("q", priority)] for priority in range(1, 6)}
    turns = Turns()
    dealt = Counter(line for _ in range(31) for line in turns.deal(lines, 1))
    assert [dealt[line] for [line] in lines.values()] == [16, 8, 4, 2, 1]


inner, outer = Graph("inner", State), Graph("outer", State)
inner.chain(START, inner.compute(lambda: {"n": 1}, name="count"), END)
outer.child("below", inner)
outer.chain(START, "below", END)


async def test_children_forks_and_imports_keep_the_priority(backend, tmp_path):
    file = tmp_path / "run.jsonl"
    async with Client(log=f"sqlite:///{tmp_path}/first.db") as client:
        await client.start(outer, id="a", priority=1)
        await Admin(client).hand_over("a", to=backend.log, namespace=backend.namespace, file=file)
    async with Runtime(outer, **backend.settings) as runtime:
        await Admin(runtime).import_run(file)
        await runtime.run("a").result(30)
        fork = await runtime.run("a").fork(at=1, id="f")
        await fork.result(30)
        assert (await fork.snapshot()).priority == 1
        assert [run.priority for run in await runtime.runs()] == [1] * 4
        assert (await (await runtime.start(inner)).snapshot()).priority == 3


@pytest.mark.parametrize("priority", [0, 6, True, 2.0, "1", None])
async def test_a_priority_is_a_whole_number_from_1_to_5(priority, tmp_path):
    async with Client(log=f"sqlite:///{tmp_path}/log.db") as client:
        with pytest.raises(InvalidValue, match="A priority is"):
            await client.start(inner, priority=priority)
        assert await client.runs() == []
    with pytest.raises(InvalidGraph, match="priority="):
        Graph("g", State).schedule("0 9 * * *", priority=priority)


async def test_a_schedule_takes_one():
    daily = Graph("daily", State)
    daily.chain(START, daily.compute(lambda: None, name="tidy"), END)
    daily.schedule("0 9 * * *", priority=5)
    async with sandbox(daily, now=datetime(2030, 1, 1, 8, tzinfo=UTC)) as box:
        await box.skip("2h")
        assert [run.priority for run in await box.runs()] == [5]


async def test_over_http(tmp_path):
    async with serving({"log": f"sqlite:///{tmp_path}/log.db"}) as api:
        assert (await api.settled("parent", "a", priority=2))["priority"] == 2
        assert [run["priority"] for run in (await api.get("/api/v1/runs"))["runs"]] == [2, 2]
        for bad in 0, 6, "1", True:
            await api.post("/api/v1/runs", 422, graph="parent", priority=bad)


APP = """
    from typing import TypedDict
    from plait import END, START, Graph

    graph = Graph("hello", TypedDict("State", {"to": str}, total=False))
    graph.chain(START, graph.compute(lambda: None, name="greet"), END)
"""


def test_on_the_command_line(tmp_path):
    shell = Shell(tmp_path)
    shell.write("app.py", APP)
    assert shell.json("plait run app.py --id a --priority 1")["priority"] == 1
    shell("plait start hello --id b --priority 5")
    assert "from 1" in shell("plait start hello --priority 9", exits=2).stderr
    rows = [line.split()[:2] for line in shell("plait ls").stdout.splitlines()]
    assert rows == [["RUN", "PRIORITY"], ["b", "5"], ["a", "1"]]
