"""What only one framework has."""

import json

import pytest

from plait.adapters import adopt
from tests.chat.fakes import Call, FakeScript, fake_openai_model, on_langgraph
from tests.chat.support import site


async def test_a_user_answers_langgraphs_interrupt(node, settings):
    from langgraph.types import interrupt

    def size() -> str:
        """Ask for the size."""
        return interrupt("Which size?")

    graph = on_langgraph(FakeScript(Call("size", {}), "Noted."), {size: {"read_only": True}})
    async with site(node, graph, settings) as web:
        tab = await web.tab(answers=["interrupt"])
        [asked] = (await tab.send("A shirt")).interrupts
        assert (asked["reason"], asked["message"]) == ("input_required", "Which size?")
        seen = await tab.answer(asked, "M")
        assert seen.lines == ["user: A shirt", "call: size {}", "tool: M", "assistant: Noted."]


async def test_an_openai_agent_that_is_a_tool_stays_within_its_call(node, settings):
    from agents import Agent

    inner = Agent("billing", model=fake_openai_model(FakeScript("It is 5.")))
    script = FakeScript(Call("billing", {"input": "How much?"}), "You owe 5.")
    outer = Agent("help", model=fake_openai_model(script), tools=[inner.as_tool("billing", "Ask.")])
    async with site(node, adopt(outer, name="help", chat=True), settings) as web:
        seen = await (await web.tab()).send("My bill?")
        assert seen.lines == [
            "user: My bill?",
            f"call: billing {json.dumps({'input': 'How much?'})}",
            "tool: ",
            "assistant: You owe 5.",
        ]


@pytest.mark.parametrize("last", ["It is on its way.", "The password is hunter2."])
async def test_what_an_openai_agents_guardrails_stop_is_never_sent(last, node, settings):
    import agents

    @agents.output_guardrail
    def discreet(context, agent, output):
        return agents.GuardrailFunctionOutput(None, "hunter2" in output)

    @agents.tool_output_guardrail
    def withhold(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("It is withheld.")

    @agents.function_tool(tool_output_guardrails=[withhold])
    def account() -> str:
        """Read the account."""
        return "hunter2"

    script = FakeScript(Call("account", {}), last)
    model = fake_openai_model(script)
    agent = agents.Agent("help", model=model, tools=[account], output_guardrails=[discreet])
    async with site(node, adopt(agent, name="help", chat=True), settings) as web:
        seen = await (await web.tab()).send("Well?")
        reloaded = await (await web.tab()).send()
        assert "hunter2" not in json.dumps(seen.events + reloaded.events)
        assert "It is withheld." in script.prompts[-1]
        passed = [] if "hunter2" in last else [f"assistant: {last}"]
        assert (
            seen.lines == reloaded.lines == ["user: Well?", "call: account {}", "tool: ", *passed]
        )
        assert seen.ending == ("success" if passed else "run_failed")
