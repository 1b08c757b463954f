"""A file as data in an adopted agent."""

from typing import TypedDict

from langgraph.graph import StateGraph
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from plait import Context, File
from plait.adapters import adopt
from plait.testing import sandbox


class Scan(TypedDict):
    page: File
    loud: File


async def test_a_langgraph_node_reads_a_file_of_its_input_and_saves_another():
    async def shout(state: Scan, runtime):
        ctx = runtime.context
        return {"loud": await ctx.save((await ctx.read(state["page"])).upper())}

    native = StateGraph(Scan).add_node(shout).set_entry_point("shout").compile()
    async with sandbox(graph := adopt(native, name="scan", context=lambda ctx: ctx)) as box:
        run = await box.start(graph, {"input": {"page": await box.save(b"abc")}})
        assert await box.read((await run.result(30)).output["loud"]) == b"ABC"


async def test_one_pydantic_ai_tool_hands_a_file_to_another():
    def fake(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("scan")])
        returned = messages[-1].parts[0]
        if returned.tool_name == "scan":
            return ModelResponse([ToolCallPart("look", {"page": returned.model_response_object()})])
        return ModelResponse([TextPart(returned.content)])

    agent = Agent(FunctionModel(fake), deps_type=Context)

    @agent.tool
    async def scan(ctx: RunContext[Context]) -> File:
        return await ctx.deps.save(b"a bill")

    @agent.tool
    def look(ctx: RunContext[Context], page: File) -> str:
        return ctx.deps.read(page).decode()

    async with sandbox(graph := adopt(agent, name="scan", context=lambda ctx: ctx)) as box:
        assert (await (await box.start(graph, {"input": "Scan."})).result(30)).output == "a bill"
