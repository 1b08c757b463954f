"""The tokens of an attempt that was killed count, once, as far as they are known."""

import asyncio

import pytest

from plait.agents import Model, Price, agent
from tests.support.graphs import PATIENCE, reaches, results, serve, settle, single
from tests.support.waiting import until


class FakeStuckModel(Model):
    """Its first reply stops after 40 characters. A token costs 1."""

    def __init__(self, counts_input):
        super().__init__("fake", price=Price(input=1e6, output=1e6))
        self.counts_input, self.calls, self.go_on = counts_input, 0, asyncio.Event()

    async def complete(self, request, progress):
        self.calls += 1
        progress.usage.input_tokens = 100 * self.counts_input
        progress.text("word" * 10)
        if self.calls == 1:
            await self.go_on.wait()
        progress.usage.input_tokens, progress.usage.output_tokens = 100, 12
        return {"role": "assistant", "content": "word" * 10}


@pytest.mark.parametrize("counts_input", [True, False])
async def test_a_cancelled_request_counts(backend, counts_input):
    model = FakeStuckModel(counts_input)
    graph = agent("desk", model=model)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, {"prompt": "word" * 500})
        await until(lambda: model.calls)
        await run.cancel()
        usage = (await reaches(run, lambda s: s.usage)).usage
    read = usage["input_tokens"]
    assert read == 100 if counts_input else 500 <= read < 550
    assert usage == {
        "input_tokens": read,
        "output_tokens": 10,
        "cost": read + 10,
        "estimated_tokens": 10 if counts_input else read + 10,
    }


async def test_a_request_that_timed_out_counts_against_the_budget(backend):
    graph = agent("desk", model=FakeStuckModel(True), timeout=0.3, backoff=0.001, budget=50)
    async with serve(backend, graph) as runtime:
        _, snapshot = await settle(runtime, graph, {"prompt": "hello"})
    assert [wait.name for wait in snapshot.waits] == ["budget"]
    assert snapshot.usage["cost"] == 110


async def test_a_late_count_replaces_the_estimate(backend, monkeypatch):
    monkeypatch.setattr("plait.engine.worker._UNWIND", 0.01)
    model = FakeStuckModel(True)

    async def stubborn(state, ctx):
        request = asyncio.ensure_future(model(ctx, "hello"))
        try:
            await asyncio.shield(request)
        except asyncio.CancelledError:
            await request

    graph, _ = single(stubborn, "model", timeout=0.3, backoff="1h")
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        assert (await reaches(run, lambda s: s.usage)).usage["cost"] == 110
        model.go_on.set()
        await run.result(PATIENCE)
        assert await results(run) == ["timeout", "success"]
        used = {"input_tokens": 100, "output_tokens": 12, "cost": 112}
        assert (await run.snapshot()).usage == used
