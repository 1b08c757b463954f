"""Functions that pass, change, refuse or stop what goes to the model and comes from it."""

import pytest

from plait import Chunk, Fail
from plait.agents import Refuse, ScriptedModel, agent, tool
from plait.testing import sandbox
from tests.support.agents import Shop, asks, repeat
from tests.support.graphs import logged, settle


def hide(message):
    return message["content"].replace("secret", "***")


async def verdicts(run):
    facts = [event.payload.get("facts", {}) for event in await logged(run, "outcome")]
    return [(it["on"], it["verdict"]) for each in facts for it in each.get("guardrails", ())]


async def test_the_model_sees_only_what_has_passed_and_each_message_is_judged_once():
    model = ScriptedModel(["earlier", ("read", {}), repeat])
    read = tool(lambda: "a secret", name="read", read_only=True)
    history = [{"role": "user", "content": "old secret"}, {"role": "assistant", "content": "Yes?"}]
    async with sandbox(graph := agent("a", model, tools=[read], before_model=hide)) as runtime:
        run, snapshot = await settle(runtime, graph, {"messages": history, "prompt": "read"})
        assert await verdicts(run) == [("user", "changed"), ("user", "passed"), ("tool", "changed")]
    assert snapshot.state["answer"] == "a ***"
    assert "secret" not in str([model.requests, snapshot.state])


async def test_a_refused_message_never_reaches_the_model_and_the_chat_goes_on():
    async def on_topic(message):
        if "poem" in message["content"]:
            raise Refuse("I only help with orders.")

    model = ScriptedModel(repeat)
    async with sandbox(graph := agent("a", model, before_model=on_topic, chat=True)) as runtime:
        run, snapshot = await settle(runtime, graph, {"prompt": "a poem"})
        assert (snapshot.state["answer"], model.requests) == ("I only help with orders.", [])
        await run.signal("message", "my order")
        await asks(run, "message", "my order")
        assert (await verdicts(run))[0] == ("user", "refused")
    assert "poem" not in str(model.requests)


async def test_a_reply_is_neither_streamed_nor_acted_on_before_it_has_passed():
    def no_money(message):
        if message.get("tool_calls"):
            raise Refuse("No.")

    shop, model = Shop(), ScriptedModel(["the secret is out", ("refund", {"amount": 1})])
    graph = agent("a", model, tools=[shop.refund()], after_model=[hide, no_money], chat=True)
    async with sandbox(graph) as runtime:
        run, _ = await settle(runtime, graph, {"prompt": "go"})
        await run.signal("message", "pay")
        await asks(run, "message", "No.")
        await run.cancel()
        streamed = [item.value async for item in run.follow() if isinstance(item, Chunk)]
    assert (streamed, shop.paid) == (["the *** is out", "No."], [])


@pytest.mark.parametrize("error", [Fail("stop"), KeyError("stop")])
async def test_a_guardrail_that_fails_stops_even_a_chat(error):
    def guard(message):
        raise error

    model = ScriptedModel(repeat)
    graph = agent("a", model, before_model=guard, chat=True, attempts=1)
    async with sandbox(graph) as runtime:
        run, snapshot = await settle(runtime, graph, {"prompt": "go"})
        assert await verdicts(run) == [("user", "stopped")]
    assert (snapshot.status, model.requests) == ("failed", [])


async def test_a_guardrail_that_returns_false_is_not_taken_to_pass():
    graph = agent("a", ScriptedModel(repeat), before_model=lambda message: False)
    async with sandbox(graph) as runtime:
        _, snapshot = await settle(runtime, graph, {"prompt": "go"})
    assert "raise Refuse" in snapshot.error
