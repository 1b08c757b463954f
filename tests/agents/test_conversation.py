"""Carrying a conversation on after a cancel or a failure."""

import asyncio

import pytest

from plait import (
    Fail,
    InvalidValue,
)
from plait.agents import (
    ScriptedModel,
    agent,
    conversation,
    tool,
)
from tests.support.agents import Shop, repeat, told
from tests.support.graphs import PATIENCE, reaches, serve, settle, single
from tests.support.waiting import until

embedded = pytest.mark.parametrize("backend", ["embedded"], indirect=True)
GO = {"prompt": "go"}


async def test_after_a_cancel_each_call_says_what_is_known_of_it(backend):
    shop, started, release = Shop(), asyncio.Event(), asyncio.Event()

    @tool
    async def ship():
        started.set()
        await release.wait()
        return "shipped"

    @tool
    def email():
        raise ConnectionError

    calls = [("refund", {"amount": 5}), ("refund", {"amount": 500}), ("ship", {}), ("email", {})]
    tools = [shop.refund(approval=lambda amount: amount > 100), ship, email]
    graph = agent("clerk", ScriptedModel([calls, repeat]), tools=tools)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, GO)
        await reaches(
            run, lambda s: s.waits and s.doubts and "refund" in s.path and started.is_set()
        )
        await run.cancel()
        messages = await conversation(run)
        paid, unapproved, under_way, in_doubt = told(messages)
        assert (paid, unapproved) == ("paid 5", "Not run: it was cancelled before it started.")
        assert "may have had its effect" in under_way
        assert in_doubt == under_way

        release.set()
        await reaches(run, lambda s: "ship" in s.path)
        await run.resolve(happened=True)
        *_, shipped, confirmed = told(await conversation(run))
        assert (shipped, confirmed) == (
            "shipped",
            "A person confirmed that this call had its effect.",
        )

        again = await runtime.start(graph, {"messages": messages, "prompt": "And now?"})
        state = await again.result(PATIENCE)
    assert (state.messages[:-2], state.answer, shop.paid) == (messages, "And now?", [5])


@embedded
async def test_after_a_failure_the_error_and_unread_messages_are_there(backend):
    @tool(when_failed="fail_run")
    async def email():
        await until(lambda: runs)
        await runs[0].signal("message", "Hello?")
        raise Fail("no such address")

    runs = []
    graph = agent("clerk", ScriptedModel([("email", {})]), tools=[email])
    async with serve(backend, graph) as runtime:
        runs.append(await runtime.start(graph, GO))
        assert (await runs[0].settled(PATIENCE)).status == "failed"
        *_, failure, unread = await conversation(runs[0])
    assert failure["content"] == "It failed. Fail: no such address"
    assert unread == {"role": "user", "content": "Hello?"}


async def test_text_streamed_before_a_cancel_is_kept_and_marked(backend):
    streaming = asyncio.Event()

    class Stalling(ScriptedModel):
        async def complete(self, request, progress):
            await super().complete(request, progress)
            streaming.set()
            await asyncio.Event().wait()

    graph = agent("bard", Stalling(["Once upon"]))
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, GO)
        await until(streaming.is_set)
        await run.cancel()
        assert await conversation(run) == [
            {"role": "user", "content": "go"},
            {"role": "assistant", "content": "Once upon", "incomplete": True},
        ]


@embedded
async def test_an_open_call_in_the_input_is_closed_and_not_run(backend):
    shop, model = Shop(), ScriptedModel(repeat)
    call = {"id": "1", "name": "refund", "arguments": {"amount": 5}}
    messages = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    graph = agent("clerk", model, tools=[shop.refund()])
    async with serve(backend, graph) as runtime:
        await settle(runtime, graph, GO | {"messages": messages})
    assert "may have had its effect" in told(model.requests[0].messages)[0]
    assert shop.paid == []


@embedded
async def test_a_run_that_is_no_agent_is_refused(backend):
    graph, _ = single(lambda: None)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        with pytest.raises(InvalidValue, match="not an agent's"):
            await conversation(run)
