"""Limits, within one runtime and across two."""

import asyncio
import threading
from collections import Counter

import pytest

from plait import END, START, Graph, Retry
from plait.client.session import session_of
from plait.protocol.messages import Command, Marker
from plait.store import sweeps
from tests.support.graphs import PATIENCE, State, logged, reaches, serve, settle, single
from tests.support.waiting import until


class Gauge:
    """A body that counts how many of it run at once. It stays until its tenant's gate opens."""

    def __init__(self, *shut):
        self.now, self.most, self.began = Counter(), Counter(), []
        self.shut = set(shut)

    async def work(self, state, ctx):
        self.began.append(ctx.run_id)
        self.now.update([state.text, "all"])
        self.most |= self.now
        await asyncio.sleep(0.01)
        await until(lambda: state.text not in self.shut, timeout=100)
        self.now.subtract([state.text, "all"])


async def start(runtime, graph, tenants):
    return await asyncio.gather(*(runtime.start(graph, {"text": each}) for each in tenants))


async def finish(runs):
    await asyncio.gather(*(run.result(PATIENCE) for run in runs))


async def crowded(runtime):
    await until(lambda: sweeps.crowded_lanes(session_of(runtime).store))


@pytest.mark.parametrize("scope", ["graph", "nodes", "pool"])
async def test_concurrency_holds_across_runtimes(backend, scope):
    gauge, graph = Gauge(""), Graph("two", State)
    nodes = [graph.model(gauge.work, name=name, pool="p") for name in "ab"]
    graph.chain(START, *nodes, END)
    pool = "p" if scope == "pool" else None
    graph.limit(*nodes if scope == "nodes" else (), pool=pool, concurrency=3)
    async with serve(backend, graph, concurrency=2) as one, serve(backend, graph) as two:
        runs = [*await start(one, graph, [""] * 5), *await start(two, graph, [""] * 5)]
        await until(lambda: gauge.now["all"] >= 3)
        await crowded(one)
        gauge.shut.clear()
        await finish(runs)
    assert (gauge.most["all"], len(gauge.began)) == (3, 20)


async def test_graphs_share_the_limit_of_a_pool(backend):
    gauge, graphs = Gauge(""), [Graph(name, State) for name in "ab"]
    for graph in graphs:
        graph.chain(START, graph.model(gauge.work, pool="p"), END)
        limits = [{"concurrency": 1}, {"rate": 100}]
        for limit in limits if graph.name == "a" else reversed(limits):
            graph.limit(pool="p", **limit)
    async with serve(backend, *graphs) as runtime:
        runs = [await runtime.start(graph) for graph in graphs]
        await crowded(runtime)
        gauge.shut.clear()
        await finish(runs)
    assert gauge.most["all"] == 1


async def test_a_rate_holds_for_each_key_across_runtimes(backend):
    graph, node = single(Gauge().work)
    graph.limit(node, key=lambda s: s.text, rate=3, per=0.3)
    async with serve(backend, graph) as one, serve(backend, graph) as two:
        runs = [*await start(one, graph, "ab" * 5), *await start(two, graph, "ab" * 5)]
        await finish(runs)
        for tenant in (runs[::2], runs[1::2]):
            times = sorted([(await logged(run, "claim"))[0].time for run in tenant])
            assert min(b - a for a, b in zip(times, times[3:], strict=False)) >= 0.3 - 1e-6


async def test_a_step_obeys_both_of_its_limits(backend):
    gauge = Gauge(*"abc")
    graph, node = single(gauge.work)
    graph.limit(node, key=lambda s: s.text, concurrency=1)
    graph.limit(node, concurrency=2)
    async with serve(backend, graph) as one, serve(backend, graph):
        runs = await start(one, graph, "aaaabbbbcccc")
        await until(lambda: gauge.now["all"] >= 2)
        gauge.shut.clear()
        await finish(runs)
    assert gauge.most == {"all": 2, "a": 1, "b": 1, "c": 1}


async def test_a_backlog_does_not_starve_another_tenant(backend):
    gauge = Gauge("big")
    graph, _ = single(gauge.work)
    graph.limit(key=lambda s: s.text, concurrency=2)
    async with serve(backend, graph, concurrency=4, drain=0) as runtime:
        await start(runtime, graph, ["big"] * 300)
        await finish(await start(runtime, graph, ["small"]))
        assert (gauge.most["big"], len(gauge.began)) == (2, 3)


async def test_cancelled_and_paused_steps_keep_no_place(backend):
    gauge = Gauge("first")
    graph, _ = single(gauge.work)
    graph.limit(concurrency=1)
    async with serve(backend, graph) as runtime:
        [first] = await start(runtime, graph, ["first"])
        await until(lambda: gauge.began)
        cancelled, paused, last = await start(runtime, graph, "cpl")
        await crowded(runtime)
        await cancelled.cancel()
        await paused.pause()
        await first.cancel()  # it keeps its place while its body runs
        gauge.shut.clear()
        await finish([last])
        await paused.resume()
        await finish([paused])
    assert (gauge.began, gauge.most["all"]) == ([first.id, last.id, paused.id], 1)


async def test_a_step_that_retries_or_is_in_doubt_keeps_no_place(backend):
    def work(state):
        if state.text:
            raise Retry(after="1h") if state.text == "r" else OSError("cut off")

    graph, _ = single(work)
    graph.limit(concurrency=1)
    async with serve(backend, graph) as runtime:
        for run in await start(runtime, graph, "rd"):
            await until(lambda run=run: logged(run, "outcome"))
        await finish([await runtime.start(graph)])


@pytest.mark.parametrize("ending", ["late", "resolved", "cancelled"])
async def test_a_thread_that_outlives_its_timeout_gives_its_place_back(backend, ending):
    gate = threading.Event()

    def work(state):
        if state.text:
            gate.wait(PATIENCE)

    graph, _ = single(work, timeout=0.3)
    graph.limit(concurrency=1)
    async with serve(backend, graph) as runtime:
        [slow] = await start(runtime, graph, ["slow"])
        [doubt] = (await reaches(slow, lambda s: s.doubts)).doubts
        other = await runtime.start(graph)
        await crowded(runtime)
        if ending == "resolved":
            await slow.resolve(doubt.id, happened=True)
        elif ending == "cancelled":
            await slow.cancel()
        gate.set()
        await finish([other])


async def test_steps_that_wait_for_a_removed_limit_go_on(backend):
    old, _ = single(lambda: None)
    old.limit(rate=1, per=1)
    async with serve(backend, old) as runtime:
        runs = await start(runtime, old, "ab")
        await crowded(runtime)
    async with serve(backend, single(lambda: None)[0]) as runtime:
        await finish([runtime.run(run.id) for run in runs])


async def test_a_stuck_backlog_gathers_no_markers(backend, monkeypatch):
    monkeypatch.setattr("plait.dispatch.sweeper._FIRST_GAP", 0.001)
    monkeypatch.setattr("plait.dispatch.sweeper._LONGEST_GAP", 0.001)
    gauge, overdue, markers, survey = Gauge(""), [], [], sweeps.survey
    graph, _ = single(gauge.work)

    async def counted(*arguments):
        lines = await survey(*arguments)
        overdue.extend(line for line in lines if line.overdue and line.name.endswith("tool"))
        return lines

    monkeypatch.setattr(sweeps, "survey", counted)
    async with serve(backend, graph, concurrency=1) as runtime:
        post = session_of(runtime).connection.publisher
        send = post.send

        def noted(queue, message):
            if isinstance(message, Marker) and queue.endswith("tool"):
                markers.append(message)
            send(queue, message)

        runs = await start(runtime, graph, [""] * 3)
        await until(lambda: gauge.began and overdue)
        monkeypatch.setattr(post, "send", noted)
        overdue.clear()
        await until(lambda: len(overdue) >= 6)
        assert len(markers) <= 1
        gauge.shut.clear()
        await finish(runs)


async def test_a_place_is_not_held_by_a_command_that_was_lost(backend, monkeypatch):
    gauge, lost = Gauge("first"), []
    graph, _ = single(gauge.work)
    graph.limit(concurrency=1)
    async with serve(backend, graph) as runtime:
        [first] = await start(runtime, graph, ["first"])
        await until(lambda: gauge.began)
        second = await runtime.start(graph)
        await crowded(runtime)
        post = session_of(runtime).connection.publisher
        send = post.send

        def lose_one(queue, message):
            if isinstance(message, Command) and message.run == second.id and not lost:
                return lost.append(message)
            send(queue, message)

        monkeypatch.setattr(post, "send", lose_one)
        gauge.shut.clear()
        await until(lambda: lost)
        await finish([first, await runtime.start(graph), second])
    assert gauge.most["all"] == 1


async def test_graphs_share_a_pools_rate_however_they_declare_it(backend):
    gauge, graphs = Gauge(), [Graph(name, State) for name in "ab"]
    for graph in graphs:
        graph.chain(START, graph.model(gauge.work, pool="p"), END)
    graphs[0].limit(pool="p", concurrency=5)
    graphs[0].limit(pool="p", rate=1, per="1h")
    graphs[1].limit(pool="p", concurrency=5, rate=1, per="1h")
    async with serve(backend, *graphs) as runtime:
        await finish([await runtime.start(graphs[0])])
        await runtime.start(graphs[1])
        await crowded(runtime)
    assert len(gauge.began) == 1


@pytest.mark.parametrize("key", [None, lambda state: state.text])
async def test_undo_steps_and_hooks_keep_to_limits(backend, key):
    graph, busy, most = Graph("trip", State), set(), []

    async def occupy(ctx):
        busy.add(ctx.key)
        most.append(len(busy))
        await asyncio.sleep(0.02)  # room for another to overlap
        busy.remove(ctx.key)

    graph.tool(occupy, name="pay", pool="bank").undo(occupy)
    graph.on_failure(occupy, name="page", pool="bank")
    graph.compute(lambda: 1 / 0, name="fail")
    graph.chain(START, "pay", "fail", END)
    graph.limit(pool="bank", key=key, concurrency=1)
    async with serve(backend, graph) as runtime:
        ended = await asyncio.gather(*(settle(runtime, graph, {"text": "a"}) for _ in range(6)))
    assert {snapshot.status for _, snapshot in ended} == {"failed"}
    assert most == [1] * 18


async def test_the_hook_runs_although_the_key_of_its_limit_raises(backend):
    graph, told = Graph("trip", State), []
    graph.chain(START, graph.compute(lambda: None, name="work"), END)
    graph.on_failure(lambda ctx: told.append(ctx.error), name="page")
    graph.limit(key=lambda state: {}["tenant"], concurrency=1)
    async with serve(backend, graph) as runtime:
        await settle(runtime, graph)
    assert "KeyError" in told[0]
