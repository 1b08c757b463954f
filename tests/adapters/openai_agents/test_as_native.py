"""Each program runs natively and adopted. The output, the requests and the effects are the same."""

import asyncio
import enum
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

import pytest
from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    GuardrailFunctionOutput,
    ModelSettings,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    StopAtTools,
    ToolGuardrailFunctionOutput,
    ToolOutputImage,
    ToolsToFinalOutputResult,
    WebSearchTool,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from pydantic import BaseModel

from tests.adapters.openai_agents.fakes import FakeModel, call, output_of

PROGRAMS = []


class Size(enum.Enum):
    SMALL = "s"


class Quote(BaseModel):
    price: Decimal
    until: date


@dataclass
class Line:
    item: str
    size: Size


@dataclass
class Basket:
    owner: str = "Ada"
    count: int = 0
    lines: list[Line] = field(default_factory=list)
    notes: dict = field(default_factory=dict)


class Opaque:
    def __str__(self):
        return "an opaque thing"


class World:
    def __init__(self):
        self.effects, self.models = [], []

    def model(self, *replies):
        self.models.append(FakeModel(*replies, name=f"m{len(self.models)}_"))
        return self.models[-1]

    def tool(self, **options):
        @function_tool(**options)
        def pay(amount: int) -> str:
            self.effects.append(amount)
            return f"paid {amount}"

        return pay

    async def io(self, effect):
        """A flow's own code cannot open a socket."""
        server = await asyncio.start_server(lambda *_: None, "127.0.0.1", 0)
        server.close()
        self.effects.append(effect)


def program(build):
    PROGRAMS.append(build)
    return build


@program
def tools_in_turn_and_side_by_side(w):
    model = w.model(call("pay", amount=1), [call("pay", amount=2), call("pay", amount=2)])
    required = ModelSettings(tool_choice="required", timeout=20)
    return Agent("a", model=model, tools=[w.tool(), WebSearchTool()], model_settings=required)


@program
def results_that_json_cannot_hold(w):
    results = [
        Quote(price=Decimal("1.50"), until=date(2030, 1, 2)),
        [Line("tea", Size.SMALL)],
        {2: (1, b"\xff"), "$python": float("inf")},
        {"b": 1, "a": None},
        Opaque(),
        None,
        "half \ud800",
        ToolOutputImage(image_url="data:image/png;base64,AAAA"),
    ]

    @function_tool
    async def get(n: int):
        return results[n]

    model = w.model([call("get", n=n) for n in range(len(results))], "ok")
    return Agent("a", model=model, tools=[get])


@program
def names_that_plait_uses_too(w):
    @function_tool
    def turn(ctx: str, result: int, state: str = "") -> list[str]:
        return [ctx] * result

    model = w.model(call("turn", ctx="x", result=2), '{"response": [{"item": "tea", "size": "s"}]}')
    return Agent("Front desk: ünï", model=model, tools=[turn], output_type=list[Line])


@program
def invalid_arguments(w):
    model = w.model([call("pay", "{oops"), call("pay", amount="many"), call("pay")])
    explained = w.tool(failure_error_function=lambda _, error: f"Try again: {error}")
    return Agent("a", model=model, tools=[explained])


@program
def a_tool_made_by_hand(w):
    async def invoke(ctx, text):
        await w.io(text)
        return ctx.tool_name

    tool = FunctionTool("raw", "", {"type": "object", "properties": {}}, invoke)
    return Agent("a", model=w.model(call("raw", "{ }")), tools=[tool])


@program
def typed_output_after_a_handoff(w):
    model = w.model('{"price": "2.50", "until": "2030-01-02"}')
    quoter = Agent("quoter", model=model, output_type=Quote)
    return Agent("a", model=w.model(call("transfer_to_quoter")), handoffs=[quoter])


@program
def an_output_that_looks_like_another_agents(w):
    calendar = Agent("b", model=w.model('{"response": "2020-01-02"}'), output_type=date)
    return Agent("a", model=w.model(call("transfer_to_b")), handoffs=[calendar])


@program
def cyclic_handoffs_with_a_callback_and_a_filter(w):
    async def escalated(ctx, line: Line):
        await w.io(line)
        ctx.context.owner = "the desk"

    first = w.model(call("pay", amount=1), call("transfer_to_desk", item="tea", size="s"), "bye")
    front = Agent("front", model=first, tools=[w.tool()])
    second = w.model(call("transfer_to_front"))
    desk = Agent("desk", instructions=lambda ctx, agent: ctx.context.owner, model=second)
    desk.handoffs.append(front)
    front.handoffs += [
        handoff(desk, on_handoff=escalated, input_type=Line, input_filter=remove_all_tools),
        handoff(Agent("closed"), is_enabled=lambda ctx, agent: False),
    ]
    return front


@program
def agents_as_tools(w):
    class Watch(RunHooks):
        async def on_agent_end(self, context, agent, output):
            await w.io((agent.name, output))

    async def extract(result):
        await w.io("extracted")
        return result.final_output.upper()

    clerk = Agent("clerk", model=w.model(call("pay", amount=3)), tools=[w.tool()])
    config = RunConfig(model=w.model("a poem"))
    tools = [
        clerk.as_tool("clerk", "Pays.", custom_output_extractor=extract, hooks=Watch()),
        Agent("poet").as_tool("poet", "Writes.", run_config=config),
    ]
    model = w.model([call("clerk", input="pay"), call("poet", input="write"), call("poet", "{")])
    return Agent("a", model=model, tools=tools)


@program
def a_context_that_tools_change(w):
    @function_tool
    async def add(ctx: RunContextWrapper[Basket], item: str) -> int:
        basket = ctx.context
        basket.count += 1
        basket.lines.append(Line(item, Size.SMALL))
        basket.notes[basket.count] = {item}
        return basket.count

    @function_tool(is_enabled=lambda ctx, agent: ctx.context.count > 1)
    def drop(ctx: RunContextWrapper[Basket]) -> str:
        del ctx.context.notes[1]
        ctx.context.notes[2].add("more")
        ctx.context.lines[1].item = "green tea"
        return f"{ctx.context.lines.pop(0)} after {ctx.usage.requests} requests"

    async def instructions(ctx, agent):
        await w.io("instructions")
        basket = ctx.context
        return f"{basket.count} {basket.lines} {[sorted(n) for n in basket.notes.values()]}"

    model = w.model([call("add", item="jam"), call("add", item="tea")], call("drop"))
    return Agent("a", instructions=instructions, model=model, tools=[add, drop])


@program
def guardrails_with_io_and_a_nested_run(w):
    judge = Agent("judge", model=w.model(call("pay", amount=0), "fine"), tools=[w.tool()])

    @input_guardrail(run_in_parallel=False)
    async def on_topic(ctx, agent, input):
        result = await Runner.run(judge, input, context=ctx.context)
        ctx.usage.add(result.context_wrapper.usage)
        return GuardrailFunctionOutput(result, result.final_output != "fine")

    @output_guardrail
    async def capped(ctx, agent, output: Quote):
        await w.io((ctx.usage.requests, ctx.usage.total_tokens))
        output.price = min(output.price, Decimal(5))
        return GuardrailFunctionOutput(None, False)

    model = w.model('{"price": "9", "until": "2030-01-02"}')
    checks = {"input_guardrails": [on_topic], "output_guardrails": [capped]}
    return Agent("a", model=model, output_type=Quote, **checks)


@program
def tool_guardrails(w):
    @tool_input_guardrail
    async def small(data):
        await w.io(data.context.tool_arguments)
        if "99" in data.context.tool_arguments:
            return ToolGuardrailFunctionOutput.reject_content("Too much.")
        return ToolGuardrailFunctionOutput.allow()

    @tool_output_guardrail
    def discreet(data):
        return ToolGuardrailFunctionOutput.reject_content(data.output.replace("1", "*"))

    pay = w.tool(tool_input_guardrails=[small], tool_output_guardrails=[discreet])
    return Agent("a", model=w.model(call("pay", amount=99), call("pay", amount=1)), tools=[pay])


@program
def hooks_and_a_dynamic_prompt(w):
    class Audit(AgentHooks):
        async def on_start(self, context, agent):
            await w.io(("start", agent is root))

        async def on_llm_start(self, context, agent, system_prompt, input_items):
            context.context.count += len(input_items)

        async def on_llm_end(self, context, agent, response):
            await w.io(response.output[0].type)

        async def on_tool_end(self, context, agent, tool, result):
            await w.io((tool is pay, result, context.tool_call_id))

        async def on_handoff(self, context, agent, source):
            await w.io((agent.name, source is root))

        async def on_end(self, context, agent, output):
            await w.io((output, context.context.count))

    def prompt(data):
        return {"id": "p", "variables": {"n": str(data.context.context.count)}}

    pay, last = w.tool(), Agent("last", model=w.model("bye"), hooks=Audit())
    model = w.model(call("pay", amount=1), call("transfer_to_last"))
    root = Agent("a", model=model, tools=[pay], hooks=Audit(), handoffs=[last], prompt=prompt)
    return root


@program
def a_tool_whose_result_is_the_output(w):
    @function_tool
    def quote() -> Quote:
        return Quote(price=Decimal(1), until=date(2030, 1, 2))

    stop = StopAtTools(stop_at_tool_names=["quote"])
    model = w.model(call("quote"))
    return Agent("a", model=model, tools=[quote], tool_use_behavior=stop, output_type=Quote)


@program
def a_function_that_picks_the_output(w):
    def pick(ctx, results):
        return ToolsToFinalOutputResult(True, {"got": results[0].output})

    model = w.model(call("pay", amount=1))
    return Agent("a", model=model, tools=[w.tool()], tool_use_behavior=pick, output_type=Quote)


# Only where a step is handed the flow's own objects might a flow that is kept behave otherwise.
WARM = [agents_as_tools, a_context_that_tools_change, tool_guardrails, hooks_and_a_dynamic_prompt]


@pytest.mark.parametrize(
    ("build", "warm_or_cold"),
    [(each, "cold") for each in PROGRAMS] + [(each, "warm") for each in WARM],
    ids=lambda each: getattr(each, "__name__", each),
    indirect=["warm_or_cold"],
)
async def test_a_program_does_what_it_does_natively(build, warm_or_cold):
    native, adopted = World(), World()
    expected = (await Runner.run(build(native), "go", context=Basket())).final_output
    output = await output_of(build(adopted), context=lambda ctx: Basket())
    assert (type(output), output) == (type(expected), expected)
    assert adopted.effects == native.effects
    assert [m.requests for m in adopted.models] == [m.requests for m in native.models]


async def test_the_agent_still_runs_natively():
    world = World()
    model = world.model(call("pay", amount=1), "one", call("pay", amount=2), "two")
    agent = Agent("a", model=model, tools=[world.tool()])
    before, tool = dict(vars(agent)), dict(vars(agent.tools[0]))
    assert await output_of(agent) == "one"
    assert (vars(agent), vars(agent.tools[0])) == (before, tool)
    assert (await Runner.run(agent, "go")).final_output == "two"
    assert world.effects == [1, 2]
