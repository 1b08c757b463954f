"""What a front end shows, with each kind of agent."""

import asyncio
import json
from contextlib import suppress

import pytest

from plait import Conflict, Fail, Retry
from plait.agents import Approval
from tests.chat.fakes import ADOPTED, EVERY_KIND, Call, FakeScript, on_plait
from tests.chat.support import site

every_kind = pytest.mark.parametrize("make", EVERY_KIND)


def look(order: str) -> str:
    """Find an order."""
    return f"{order} is late"


def refund(amount: int) -> str:
    """Pay money back."""
    return f"paid {amount}"


def broken() -> str:
    """Fail."""
    raise Fail("the password is hunter2")


@every_kind
async def test_text_streams_through_a_retry_a_reconnect_and_tools(make, node, settings):
    first, again, second = asyncio.Event(), asyncio.Event(), asyncio.Event()
    script = FakeScript(
        ["Let ", "me thi", first, Retry("the provider hung up")],
        ["One ", "moment.", again, Call("look", {"order": "A"}), Call("look", {"order": "B"})],
        ["Both ", "are ", second, "late ✓"],
        "Bye.",
    )
    async with site(node, make(script, {look: {"read_only": True}}), settings) as web:
        tab = await web.tab()
        await tab.begin("Where are they?")
        await tab.shows("Let me thi")
        first.set()
        await tab.shows("One moment.")  # or the calls could come in the snapshot that drops a draft
        again.set()
        await tab.shows("Both are ")
        cut = await tab.hang_up()
        assert len(cut.all("TOOL_CALL_END")) == len(cut.all("TOOL_CALL_RESULT")) == 2
        await tab.begin()
        await tab.shows("Both are ")
        second.set()
        seen = await tab.end()

        assert seen.ending == "success"
        assert seen.all("TEXT_MESSAGE_CONTENT")[-1]["delta"] == "late ✓"
        assert seen.lines[:4] + sorted(seen.lines[4:6]) + seen.lines[6:] == [
            "user: Where are they?",
            "assistant: One moment.",
            'call: look {"order": "A"}',
            'call: look {"order": "B"}',
            "tool: A is late",
            "tool: B is late",
            "assistant: Both are late ✓",
        ]
        results = {each.get("toolCallId"): each["content"] for each in seen.messages}
        assert [results[call["id"]][0] for call in seen.messages[1]["toolCalls"]] == ["A", "B"]
        whole = ("Let me thi", "One moment.", "Both are late ✓")
        assert all(any(w.startswith(t or "") for w in whole) for t in cut.texts + seen.texts)

        seen = await tab.send("Thanks")
        assert seen.lines[7:] == ["user: Thanks", "assistant: Bye."]
        assert [each["delta"] for each in seen.all("TEXT_MESSAGE_CONTENT")] == ["Bye."]
        assert script.prompts[-1].count("Where are they?") == 1
        assert (await (await web.tab()).send()).messages == seen.messages


@every_kind
async def test_a_user_approves_what_is_theirs_and_staff_the_rest(make, node, settings):
    whose = Approval(allow=lambda amount: "customer" if amount < 10 else "finance")
    asks = [Call("refund", {"amount": amount}) for amount in (1, 2, 50)]
    script = FakeScript(asks[:2], "Done.", asks[2], "Paid.")
    async with site(node, make(script, {refund: {"approval": whose}}), settings) as web:
        tab = await web.tab(roles=["customer"])
        seen = await tab.send("Refund both")
        one, two = sorted(seen.interrupts, key=lambda each: each["message"])
        assert (one["reason"], one["message"]) == ("tool_call", 'Run refund with {"amount": 1}?')
        calls = [call["id"] for call in seen.messages[1]["toolCalls"]]
        assert [one["toolCallId"], two["toolCallId"]] == calls
        yes = {"interruptId": one["id"], "status": "resolved", "payload": {"approved": True}}
        answers = [yes, {"interruptId": two["id"], "status": "cancelled"}]
        seen = await tab.send(resume=answers)
        assert seen.ending == "success" and not seen.all("TOOL_CALL_START")
        results = {each.get("toolCallId"): each.get("content") for each in seen.messages}
        assert [results[call] for call in calls] == ["paid 1", "The tool was not run."]
        again = await tab.send(resume=answers)
        assert (again.ending, again.lines) == ("success", seen.lines)

        seen = await tab.send("And the large one")
        assert (seen.ending, seen.interrupts) == ("success", [])
        assert [each["value"] for each in seen.all("CUSTOM")] == [{"reason": "approval"}]
        await tab.begin(forwardedProps={"wait": True})
        await tab.shows("Done.")
        run = await web.run()
        [wait] = (await run.snapshot()).waits
        verdict = {"approve": True, "arguments": {"amount": 40}}
        await run.signal("approval", verdict, step=wait.step, roles=["finance"])
        seen = await tab.end()
        assert "paid 40" in seen.lines[-2] and seen.lines[-1] == "assistant: Paid."


@pytest.mark.parametrize("make", ADOPTED)
async def test_a_failure_gives_nothing_away(make, node, settings):
    script = FakeScript(Call("broken", {}), ["Half an ans", Fail("the key is hunter2")])
    async with site(node, make(script, {broken: {}}), settings) as web:
        tab = await web.tab()
        seen = await tab.send("Go")
        assert seen.ending == "run_failed" and "hunter2" not in json.dumps(seen.events)
        assert seen.lines == ["user: Go", "call: broken {}", "tool: The tool failed."]
        assert "hunter2" in (await (await web.run()).snapshot()).error
        after = await tab.send("Hello?")
        assert (after.ending, after.lines) == ("run_failed", seen.lines)


async def test_two_tabs_and_a_message_that_is_sent_twice(node, backend):
    go = asyncio.Event()
    script = FakeScript(["Hel", go, "lo."], "Still here.")
    async with site(node, on_plait(script), backend.settings) as web:
        tabs = [await web.tab() for _ in range(3)]
        for tab in tabs[:2]:
            await tab.begin("Hi", id="same")
        for tab in tabs[:2]:
            await tab.shows("Hel")
        await tabs[2].begin("Anyone?")
        await tabs[2].shows("Hel")
        go.set()
        for tab in tabs:
            lines = (await tab.end()).lines
            assert lines == [
                "user: Hi",
                "user: Anyone?",
                "assistant: Hello.",
                "assistant: Still here.",
            ]


async def _erased(run):
    """A cancelled run cannot be erased until its last step has stopped."""
    with suppress(Conflict):
        await run.erase()
        return True


async def test_a_cancel_ends_the_answer_and_the_thread(node, settings):
    script = FakeScript(["Well", asyncio.Event()])
    async with site(node, on_plait(script), settings) as web:
        tab = await web.tab()
        await tab.begin("Hi")
        await tab.shows("Well")
        await (run := await web.run()).cancel()
        seen = await tab.end()
        assert (seen.ending, seen.lines) == ("cancelled", ["user: Hi"])
        assert (await tab.send("More")).ending == "ended"
        while not await _erased(run):
            await asyncio.sleep(0.02)
        seen = await (await web.tab()).send()
        assert (seen.ending, seen.lines) == ("cancelled", [])


async def test_an_agent_that_is_no_chat_has_a_run_for_each_answer(node, settings):
    script = FakeScript("One.", "Two.")
    async with site(node, on_plait(script, chat=False), settings) as web:
        tab = await web.tab(tenant="acme")
        assert (await tab.send("First")).ending == "success"
        seen = await tab.send("Second")
        assert seen.lines == ["user: First", "assistant: One.", "user: Second", "assistant: Two."]
        assert script.prompts[-1].count("First") == 1
        assert len(await web.client.runs(tenant="acme", labels={"user": "ann"})) == 2
