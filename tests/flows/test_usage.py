"""Flows as people write them, and get them wrong."""

import asyncio
import threading
import uuid
from datetime import date
from typing import Annotated, Literal, NoReturn, Self

import pytest
from pydantic import BaseModel

import plait
from plait import Fail, Runtime
from plait.agents import ScriptedModel
from plait.graph.flows import loop
from plait.testing import sandbox
from tests.support.flows import flow_graph, outcome
from tests.support.waiting import until


class Receipt(BaseModel):
    day: date = date(2030, 1, 2)

    def again(self) -> Self:
        return self


def decline() -> NoReturn:
    raise Fail("the card was declined")


async def echo(value):
    return value


async def doubt_of(flow):
    graph = flow_graph(flow)
    async with sandbox(graph, auto_skip=True) as runtime:
        [doubt] = (await (await runtime.start(graph)).settled(30)).doubts
        return doubt


@pytest.mark.parametrize("how", ["tested", "dropped", "last"])
async def test_a_missing_await_fails_the_run_before_its_next_call(how):
    paid = []

    async def go(state, ctx):
        if how == "tested":
            approved = ctx.ask("approval", answer=bool)
            if not approved:
                return
        else:
            ctx.ask("approval", answer=bool)
        if how != "last":
            await ctx.call(lambda: paid.append(1), name="pay")

    with pytest.raises(plait.RunFailed, match="did not await 'approval'"):
        await outcome(go)
    assert not paid


async def test_a_call_that_was_kept_or_cancelled_need_not_be_awaited():
    async def go(state, ctx):
        asyncio.create_task(ctx.call(decline)).cancel()
        for each in [ctx.call(echo, {"value": value}) for value in (0, 1, 2)]:
            if found := await each:
                return {"out": found}

    assert await outcome(go) == 1


async def test_a_result_without_an_annotation_comes_back_in_jsons_types():
    async def go(state, ctx):
        return {"out": await ctx.call(lambda: (Receipt(), {1: "a"}), name="pay")}

    assert await outcome(go) == [{"day": "2030-01-02"}, {"1": "a"}]


async def test_quoted_names_within_a_type_are_found():
    async def go(state, ctx):
        class Local(BaseModel):
            size: Literal["small"] = "small"

        def find() -> Annotated[tuple["Receipt", "Local", Literal["ok"]], "what was found"]:
            return (Receipt(), Local(), "ok") if state else later

        receipt, local, word = await ctx.call(find)
        later = await ctx.call(receipt.again)
        return {"out": [later.day.year, local.size, word]}

    assert await outcome(go) == [2030, "small", "ok"]


async def test_a_result_that_does_not_fit_is_blamed_on_the_return_type():
    def pay() -> dict:
        return {"receipt": Receipt()}

    async def go(state, ctx):
        await ctx.call(pay)

    cause = (await doubt_of(go)).cause
    assert "its result holds a Receipt" in cause and "the return type" in cause


@pytest.mark.parametrize("hint", [None, int, object])
async def test_false_from_reconcile_does_not_say_that_the_call_happened(hint):
    def pay() -> hint:
        raise ConnectionError

    async def go(state, ctx):
        await ctx.call(pay, reconcile=lambda: False)

    assert "Return plait.NOT_DONE" in (await doubt_of(go)).cause


async def test_reconcile_and_undo_are_given_the_defaults_of_the_call():
    undone = []

    def pay(currency: str = "EUR") -> bool:
        raise ConnectionError

    def refund(currency, result):
        undone.append((currency, result))

    async def go(state, ctx):
        await ctx.call(pay, reconcile=lambda currency: currency != "EUR", undo=refund)
        await ctx.call(decline)

    with pytest.raises(plait.RunFailed, match="declined"):
        await outcome(go)
    assert undone == [("EUR", False)]


async def test_threads_are_heard_in_the_order_that_they_began():
    async def go(state, ctx):
        heard, second_ended = [], threading.Event()

        async def first():
            await asyncio.to_thread(second_ended.wait, 30)
            heard.append("first")

        async def second():
            await asyncio.to_thread(int)
            heard.append("second")

        async def third():
            await asyncio.to_thread(lambda: (sum(range(1_000_000)), second_ended.set()))

        await asyncio.gather(first(), second(), third())
        return {"out": heard}

    assert await outcome(go) == ["first", "second"]


async def test_each_abandoned_generator_makes_its_last_call():
    closed = []

    async def go(state, ctx):
        ended = asyncio.Queue()

        async def pages(name):
            try:
                yield name
            finally:
                await ctx.call(lambda: closed.append(name), name="close")
                ended.put_nowait(name)

        for name in "ab":
            async for _ in pages(name):
                break
            await ended.get()

    await outcome(go)
    assert closed == ["a", "b"]


async def _in_a_group(state, ctx):
    async with asyncio.TaskGroup() as group:
        group.create_task(ctx.call(decline))
        group.create_task(ctx.ask("approval"))


async def _polls(state, ctx):
    task = asyncio.create_task(ctx.call(decline))
    while not task.done():
        await asyncio.sleep(0)


async def _by_keyword(state, ctx):
    await ctx.call(echo, value=1)


async def _asks_a_model(state, ctx):
    await ScriptedModel(["Hello."])(ctx, "Hi.")


@pytest.mark.parametrize(
    ("flow", "says"),
    [
        (_in_a_group, "decline: Fail: the card was declined"),
        (_polls, "polls without end"),
        (_by_keyword, r"as a dict: ctx.call\(echo, \{'value'"),
        (_asks_a_model, "or ask a model. Move that"),
    ],
)
async def test_a_failure_names_its_cause(flow, says, monkeypatch):
    monkeypatch.setattr(loop, "MAX_TICKS", 1000)
    with pytest.raises(plait.RunFailed, match=says):
        await outcome(flow)


async def test_a_flow_that_reads_a_random_number_is_told_to_move_it(tmp_path):
    async def go(state, ctx):
        await ctx.ask("approval", str(uuid.uuid4()))

    graph, log = flow_graph(go), f"sqlite:///{tmp_path}/log.db"
    async with Runtime(graph, log=log) as runtime:
        await (await runtime.start(graph, id="r")).settled(30)
    async with Runtime(graph, log=log) as runtime:
        await (run := runtime.run("r")).signal("approval", True)

        async def stalled():
            return (await run.snapshot()).stalled

        await until(stalled)
        assert "a random number" in await stalled()
