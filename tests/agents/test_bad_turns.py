"""A chat outlives a request that its provider refuses, or that is too long."""

import pytest

from plait import Fail
from plait.agents import ScriptedModel, agent, conversation, tool
from plait.testing import sandbox
from tests.support.agents import asks, repeat, told
from tests.support.graphs import settle


def refusing(request):
    if any("BAD" in each["content"] for each in request.messages):
        raise Fail("400: that cannot be parsed")
    return ("act", {}) if request.messages[-1]["content"] == "act" else repeat(request)


@pytest.mark.parametrize("said", ["BAD", "act"])
async def test_a_chat_takes_the_next_message_after_a_failed_turn(said):
    act = tool(lambda: "BAD result", name="act")
    async with sandbox(
        graph := agent("a", ScriptedModel(refusing), tools=[act], chat=True)
    ) as runtime:
        run, failed = await settle(runtime, graph, {"prompt": said})
        assert (failed.status, failed.state["error"]) == ("waiting", "400: that cannot be parsed")
        assert ("act" in failed.path) == (said == "act")
        assert "BAD" not in str(await conversation(run))
        await run.signal("message", "hello?")
        assert (await asks(run, "message", "hello?")).state["error"] is None


@pytest.mark.parametrize(
    ("error", "option"), [("401: no such key", {}), ("400: no", {"when_failed": "fail_run"})]
)
async def test_a_failure_that_is_for_an_operator_fails_the_chat(error, option):
    async with sandbox(
        graph := agent("a", ScriptedModel([Fail(error)]), chat=True, **option)
    ) as runtime:
        _, snapshot = await settle(runtime, graph, {"prompt": "go"})
    assert (snapshot.status, snapshot.state["prompt"]) == ("failed", "go")


def within(window):
    def reply(request):
        if sum(len(each["content"]) for each in request.messages) > window:
            raise Fail("400: over the maximum context length")
        return ("read", {}) if request.messages[-1]["content"] == "read" else "ok"

    return ScriptedModel(reply)


READ = tool(lambda: "line\n" * 30_000, name="read", read_only=True)


async def test_an_overflow_cuts_the_one_huge_result():
    async with sandbox(graph := agent("a", within(20_000), tools=[READ])) as runtime:
        _, snapshot = await settle(runtime, graph, {"prompt": "read"})
    [result] = told(snapshot.state["messages"])
    assert (snapshot.state["answer"], "was cut" in result) == ("ok", True)
    assert 10_000 < len(result) < 20_000


async def test_an_overflow_of_many_short_messages_drops_the_earlier_ones():
    history = [{"role": role, "content": "x" * 100} for role in ("user", "assistant") * 50]
    async with sandbox(graph := agent("a", within(3_000))) as runtime:
        _, snapshot = await settle(runtime, graph, {"messages": history, "prompt": "last"})
    assert [each["content"] for each in snapshot.state["messages"][-3:]] == [
        "x" * 100,
        "last",
        "ok",
    ]


async def test_the_users_request_is_not_cut_unasked():
    async with sandbox(graph := agent("a", within(3_000))) as runtime:
        _, snapshot = await settle(runtime, graph, {"prompt": "x" * 9_000})
    assert "context length" in snapshot.error


async def test_max_characters_shortens_before_the_provider_has_to_say_so():
    model = within(10**9)
    async with sandbox(
        graph := agent("a", model, tools=[READ], chat=True, max_characters=4_000)
    ) as runtime:
        run, _ = await settle(runtime, graph, {"prompt": "read"})
        for _ in range(4):
            await run.signal("message", "read")
            await run.settled()
    sizes = [sum(len(each["content"]) for each in it.messages) for it in model.requests]
    assert len(sizes) == 10
    assert max(sizes) < 4_100
