"""What only `agent()` has: questions, sub-agents, guardrails, and turns that fail."""

import asyncio
import json

import pytest

from plait import Fail
from plait.agents import Approval, agent, as_tool, ask_user, tool
from tests.chat.fakes import Call, FakeOwnModel, FakeScript, on_plait
from tests.chat.support import site
from tests.chat.test_conversations import broken, look, refund


def chat(script, *tools, **options):
    return agent("help", FakeOwnModel(script), tools=tools, chat=True, **options)


async def test_the_user_answers_a_question_or_writes_instead(node, settings):
    asks = Call("ask_user", {"question": "Which order?"})
    script = FakeScript(asks, "Found it.", asks, "As you wish.")
    async with site(node, chat(script, ask_user), settings) as web:
        tab = await web.tab()
        [asked] = (await tab.send("Where is it?")).interrupts
        assert (asked["reason"], asked["message"]) == ("input_required", "Which order?")
        assert asked["responseSchema"]["type"] == "string"
        assert (await (await web.tab()).answer(asked, 7)).ending == "invalid_answer"
        seen = await tab.answer(asked, "A-7")
        assert seen.lines[2:] == ["tool: A-7", "assistant: Found it."]

        [asked] = (await tab.send("And the other?")).interrupts
        seen = await tab.answer(asked, content="Never mind")
        assert seen.ending == "success" and "Never mind" in script.prompts[-1]
        assert seen.lines[-2:] == ["user: Never mind", "assistant: As you wish."]


async def test_a_sub_agents_approval_and_text_reach_the_user(node, backend):
    go = asyncio.Event()
    inner = FakeScript(Call("refund", {"amount": 5}), ["I have ", go, "paid."])
    pays = tool(refund, approval=Approval(allow="customer"))
    billing = as_tool(agent("billing", FakeOwnModel(inner), tools=[pays]), description="Refunds.")
    script = FakeScript(Call("billing", {"prompt": "Refund 5"}), "It is on its way.")
    async with site(node, chat(script, billing), backend.settings) as web:
        tab = await web.tab(roles=["customer"])
        seen = await tab.send("My money")
        [asked], [call] = seen.interrupts, seen.messages[1]["toolCalls"]
        assert asked["message"] == 'Run refund with {"amount": 5}?'
        assert asked["toolCallId"] == call["id"]
        yes = [{"interruptId": asked["id"], "status": "resolved", "payload": {"approved": True}}]
        await tab.begin(resume=yes)
        await tab.shows("I have ")
        await tab.hang_up()
        await tab.begin(resume=yes)
        await tab.shows("I have ")
        go.set()
        seen = await tab.end()
        assert seen.ending == "success" and "paid 5" in inner.prompts[-1]
        assert seen.lines[2:] == ["tool: I have paid.", "assistant: It is on its way."]


async def test_a_chat_outlives_failed_turns_and_gives_no_cause_away(node, settings):
    failure = ["Half an ans", Fail("the key is hunter2")]
    script = FakeScript(Call("broken", {}), failure, failure, "Better.")
    async with site(node, on_plait(script, {broken: {}}), settings) as web:
        tab = await web.tab()
        for text in "One", "Two":
            seen = await tab.send(text)
            assert seen.ending == "turn_failed" and "hunter2" not in json.dumps(seen.events)
            assert seen.lines[-1].startswith("assistant: I could not answer")
            assert "hunter2" in (await (await web.run()).snapshot()).state["error"]
        assert (await (await web.tab()).send()).ending == "success"
        seen = await tab.send("Three")
        assert (seen.ending, seen.lines[-1]) == ("success", "assistant: Better.")
        assert seen.lines[:3] == ["user: One", "call: broken {}", "tool: The tool failed."]


async def test_what_a_guardrail_takes_out_and_a_summary_are_never_shown(node, settings):
    def redact(message):
        return message["content"].replace("late", "***")

    script = FakeScript(Call("look", {"order": "A"}), "It is late.", "Yes.")
    options = {"max_messages": 3, "summarize": FakeOwnModel(FakeScript(*["A summary."] * 2))}
    graph = chat(
        script, tool(look, read_only=True), before_model=redact, after_model=redact, **options
    )
    async with site(node, graph, settings) as web:
        tab = await web.tab()
        events = (await tab.send("Well?")).events + (seen := await tab.send("Sure?")).events
        assert "A summary." in script.prompts[-1]
        assert "late" not in (sent := json.dumps(events)) and "summary" not in sent
        assert seen.lines[2:] == [
            "tool: A is ***",
            "assistant: It is ***.",
            "user: Sure?",
            "assistant: Yes.",
        ]


async def test_a_message_in_mid_turn_is_taken_once(node, settings):
    go = asyncio.Event()
    script = FakeScript(["Looking.", go, Call("look", {"order": "A"})], "Both answered.")
    async with site(
        node, on_plait(script, {look: {"read_only": True}}, chat=False), settings
    ) as web:
        first, second = await web.tab(), await web.tab()
        await first.begin("Where?")
        await first.shows("Looking.")
        await second.begin("Any news?")
        await second.shows("Looking.")
        go.set()
        for tab in first, second:
            seen = await tab.end()
            assert (seen.ending, seen.lines[-1]) == ("success", "assistant: Both answered.")
            assert seen.lines.count("user: Any news?") == 1


@pytest.mark.parametrize(
    ("call", "limit", "why"),
    [
        (Call("look", {"order": "A"}), {"max_turns": 2}, "has not answered in 2 turns"),
        (Call("steal", {}), {"max_mistakes": 1}, "malformed tool calls in 2 turns"),
    ],
)
async def test_a_model_that_goes_round_in_circles_fails_only_that_turn(
    call, limit, why, node, settings
):
    script = FakeScript(call, call, call, "Better.")
    graph = on_plait(script, {look: {"read_only": True}}, when_failed="end_turn", **limit)
    async with site(node, graph, settings) as web:
        tab = await web.tab()
        seen = await tab.send("One")
        assert (seen.ending, len(script.prompts)) == ("turn_failed", 2)
        assert why in (await (await web.run()).snapshot()).state["error"]
        seen = await tab.send("Two")
        assert (seen.ending, seen.lines[-1]) == ("success", "assistant: Better.")
        assert "withheld" not in script.prompts[-1]


async def test_a_thread_that_has_failed_goes_on_after_a_retry(node, settings):
    script = FakeScript(Call("look", {"order": "A"}), "Better.")
    graph = on_plait(script, {look: {"read_only": True}}, max_turns=1)
    async with site(node, graph, settings) as web:
        tab = await web.tab()
        assert (await tab.send("One")).ending == "run_failed"
        await (await web.run()).retry()
        seen = await tab.send()
        assert (seen.ending, seen.lines[-1]) == ("success", "assistant: Better.")


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_sub_agents_text_goes_round_no_guardrail(depth, node, settings):
    def redact(message):
        return message["content"].replace("hunter2", "***")

    inner = agent("vault", FakeOwnModel(FakeScript("It is hunter2.")))
    vault, asks = as_tool(inner, description="Knows."), Call("vault", {"prompt": "Well?"})
    if depth == 1:
        graph = chat(FakeScript(asks, "No."), vault, before_model=redact)
    else:
        model = FakeOwnModel(FakeScript(asks, "It is ***."))
        clerk = as_tool(agent("clerk", model, tools=[vault], before_model=redact), description="x")
        graph = chat(FakeScript(Call("clerk", {"prompt": "Well?"}), "No."), clerk)
    async with site(node, graph, settings) as web:
        await (tab := await web.tab()).begin("The password?")
        seen = await tab.end()
        assert seen.lines[2:] == ["tool: It is ***.", "assistant: No."]
        assert "hunter2" not in json.dumps(seen.events)
