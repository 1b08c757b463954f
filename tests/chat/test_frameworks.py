"""What only one framework has."""

import json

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
