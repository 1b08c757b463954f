"""Each program gives the same output adopted as alone, and its model is shown the same."""

import asyncio
from dataclasses import dataclass, field
from datetime import date
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field
from pydantic_ai import (
    AbstractToolset,
    Agent,
    BinaryImage,
    DeferredToolRequests,
    ExternalToolset,
    FunctionToolset,
    ModelHTTPError,
    ModelRetry,
    PromptedOutput,
    RunContext,
    TextOutput,
    Tool,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
    ToolsetTool,
)
from pydantic_ai.capabilities import Capability, Hooks, ModelFallback, ProcessHistory, SelectModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_core import SchemaValidator, core_schema

from tests.adapters.on_pydantic_ai.fakes import FakeModel, call, finished, started

PROGRAMS = []


def program(build):
    """It takes the list in which it notes its effects, and gives its agent and its model."""
    PROGRAMS.append(build)
    return build


class City(BaseModel):
    name: str
    founded: date


class Dish(BaseModel):
    name: str
    price: int = Field(0, alias="priceInCents")


@dataclass
class Basket:
    owner: str = "Ada"
    total: int = 0
    dishes: list[Dish] = field(default_factory=list)
    notes: dict[str, date] = field(default_factory=dict)


async def outside(did, what):
    """A flow's own code could not do this."""
    server = await asyncio.start_server(lambda *_: None, "127.0.0.1")
    server.close()
    did.append(what)


@program
def tools(did):
    model = FakeModel([call("look", day="2020-02-03"), call("menu")], call("nothing"), call("menu"))
    agent = Agent(model, deps_type=Basket, system_prompt="Be brief.")

    @agent.tool
    def look(ctx: RunContext[Basket], day: date) -> str:
        did.append("look")
        return f"{ctx.deps.owner} on a {day:%A}"

    @agent.tool_plain
    async def menu() -> list[Dish]:
        await outside(did, "menu")
        return [Dish(name="soup", priceInCents=4)]

    @agent.tool_plain
    def nothing() -> None:
        did.append("nothing")

    return agent, model


@program
def rich_results(did):
    model = FakeModel(call("photo"), call("report"), call("odd"))
    picture = BinaryImage(b"\x89PNG\xff", media_type="image/png")

    def photo():
        return [picture, "a caption"]

    def report():
        return ToolReturn({"pages": 2}, content=["See:", picture], metadata=object())

    def odd():
        return {"kind": "tool-return", "bytes": b"\xff", "set": {1}, 2: float("inf")}

    return Agent(model, tools=[photo, report, odd]), model


@program
def retries(did):
    model = FakeModel(
        call("pay", cents="x"), call("pay", cents=0), call("pay", cents=1), call("no")
    )

    def pay(ctx: RunContext, cents: int):
        did.append((cents, ctx.retry))
        raise ToolFailed("The card has expired.") if cents else ModelRetry("Not nothing.")

    return Agent(model, tools=[pay], retries=3), model


@program
def changed_deps(did):
    model = FakeModel([call("add", name="soup"), call("add", name="pie")], call("bill"))
    agent = Agent(model, deps_type=Basket)

    @agent.tool
    def add(ctx: RunContext[Basket], name: str) -> None:
        ctx.deps.dishes.append(Dish(name=name))
        ctx.deps.notes[name] = date(2020, 1, 2)

    @agent.tool
    def bill(ctx: RunContext[Basket]) -> None:
        ctx.deps.total += len(ctx.deps.dishes)

    @agent.instructions
    def so_far(ctx: RunContext[Basket]) -> str:
        names = sorted(dish.name for dish in ctx.deps.dishes)
        return f"{names} {ctx.deps.total} {[day.year for day in ctx.deps.notes.values()]}"

    return agent, model


@program
def prompts(did):
    model, toolset = FakeModel(call("idle")), FunctionToolset([Tool(lambda: 1, name="idle")])
    agent = Agent(model, instructions=["Be kind.", lambda: "Be quick."], toolsets=[toolset])

    @agent.system_prompt(dynamic=True)
    async def who(ctx: RunContext[Basket]) -> str:
        await outside(did, "who")
        return f"You serve {ctx.deps.owner}."

    @agent.instructions
    async def rules() -> str:
        await outside(did, "rules")
        return "No refunds."

    @toolset.instructions
    async def advice() -> str:
        await outside(did, "advice")
        return "Idle once."

    return agent, model


@program
def validated_output(did):
    answers = (call("final_result", name=name, founded="0753-04-21") for name in ("Roma", "rome"))
    agent = Agent(model := FakeModel(*answers), output_type=City)

    @agent.output_validator
    async def english(city: City) -> City:
        await outside(did, city.name)
        if city.name == "Roma":
            raise ModelRetry("In English.")
        city.name = city.name.title()
        return city

    return agent, model


@program
def union_output(did):
    model = FakeModel(call("final_result_Dish", name="pie", priceInCents=3))
    return Agent(model, output_type=[City, Dish, list[int]]), model


@program
def outputs_that_look_alike(did):
    class Town(City):
        pass

    model = FakeModel(call("final_result_Town", name="Bath", founded="0060-01-01"))
    return Agent(model, output_type=[City, Town]), model


@program
def output_function(did):
    model = FakeModel(call("final_result", name=""), call("final_result", name="Oslo"))

    async def found(name: str, id: str = Field(default_factory=lambda: uuid4().hex)) -> City:
        await outside(did, name)
        if not name:
            raise ModelRetry("Name it.")
        return City(name=name, founded=date(1040, 1, 1))

    return Agent(model, output_type=found), model


@program
def text_output(did):
    def words(text: str) -> list[str]:
        did.append(text)
        return text.split()

    return Agent(model := FakeModel("a b"), output_type=TextOutput(words)), model


@program
def prompted_output(did):
    model = FakeModel('{"result": {"kind": "cook", "data": {"name": "pie"}}}')

    def cook(name: str) -> Dish:
        did.append(name)
        return Dish(name=name)

    return Agent(model, output_type=PromptedOutput([cook, City])), model


@program
def delegation(did):
    model, poet = FakeModel(call("ask"), call("spent")), Agent(FakeModel(name="poet"))

    async def ask(ctx: RunContext) -> str:
        did.append("ask")
        return (await poet.run("A verse.", usage=ctx.usage)).output

    def spent(ctx: RunContext) -> list[int]:
        return [ctx.usage.requests, ctx.usage.input_tokens, ctx.usage.tool_calls]

    return Agent(model, tools=[ask, spent]), model


class Counting(AbstractToolset):
    id = None

    def __init__(self, did):
        self.did = did

    async def get_tools(self, ctx):
        await outside([], "listed")
        definition, anything = ToolDefinition(name="count"), core_schema.any_schema()
        tool = ToolsetTool(
            toolset=self,
            tool_def=definition,
            max_retries=1,
            args_validator=SchemaValidator(anything),
        )
        return {"count": tool}

    async def call_tool(self, name, tool_args, ctx, tool):
        await outside(self.did, name)
        return len(tool_args)


@program
def toolsets(did):
    replies = call("a_double", n=2), call("double", n="x"), call("double", n=3), call("count", a=1)
    model = FakeModel(*replies, call("twice", n=4))

    def double(n: int) -> int:
        did.append(n)
        return 2 * n

    def later(ctx):
        return FunctionToolset([double]) if ctx.run_step > 1 else None

    maths = FunctionToolset([double])
    given = [maths.prefixed("a"), maths.renamed({"twice": "double"}), later, Counting(did)]
    return Agent(model, toolsets=given), model


@program
def checked_arguments(did):
    model = FakeModel(call("take", n=9), call("take", n=1))

    async def in_stock(ctx, n):
        await outside(did, n)
        if n > 5:
            raise ModelRetry("Too many.")

    def take(n: int) -> int:
        return n

    return Agent(model, tools=[Tool(take, args_validator=in_stock)]), model


@program
def external_call(did):
    model, browser = FakeModel(call("click")), ExternalToolset([ToolDefinition(name="click")])
    return Agent(model, toolsets=[browser], output_type=[str, DeferredToolRequests]), model


def down():
    def fail(messages, info):
        raise ModelHTTPError(400, "down", {"why": "closed"})

    return FunctionModel(fail)


@program
def fallback_model(did):
    return Agent(FallbackModel(down(), model := FakeModel())), model


@program
def fallback_capability(did):
    def closed(error: Exception) -> bool:
        return error.body == {"why": "closed"}

    fallback = ModelFallback(model := FakeModel(), fallback_on=closed)
    return Agent(down(), capabilities=[fallback]), model


@program
def selected_model(did):
    model = FakeModel()
    return Agent(down(), capabilities=[SelectModel(lambda ctx: model)]), model


@program
def summarised_history(did):
    model = FakeModel(call("idle"))

    async def shorten(messages):
        await outside(did, len(messages))
        messages[0].parts[0].content = "A summary."
        return messages

    idle = Tool(lambda: 1, name="idle")
    return Agent(model, tools=[idle], capabilities=[ProcessHistory(shorten)]), model


@program
def loaded_on_demand(did):
    replies = (
        call("load_capability", id="bank"),
        call("pay"),
        call("search_tools", queries=["ship"]),
    )
    model = FakeModel(*replies, call("ship"))
    bank = Capability(id="bank", description="Pays.", instructions="Pay once.", defer_loading=True)
    bank.tool_plain(name="pay")(lambda: did.append("pay"))
    ship = Tool(lambda: did.append("ship"), name="ship", defer_loading=True)
    return Agent(model, tools=[ship], capabilities=[bank]), model


@program
def tool_in_the_flow(did):
    model = FakeModel(call("twice"))

    async def twice(ctx: RunContext) -> list[int]:
        return [await ctx.tool_manager.handle_call(call("once")) for _ in range(2)]

    def once() -> int:
        did.append("once")
        return len(did)

    return Agent(model, tools=[Tool(twice, durable=False), once]), model


@program
def hooks(did):
    model, hooks = FakeModel(call("idle")), Hooks()

    @hooks.on.after_tool_execute
    def louder(ctx, *, call, tool_def, args, result):
        return result.upper()

    return Agent(model, tools=[Tool(lambda: "hi", name="idle")], capabilities=[hooks]), model


# Only where a step is handed the flow's own objects might a flow that is kept behave otherwise.
WARM = [changed_deps, validated_output, delegation, summarised_history, tool_in_the_flow]


@pytest.mark.parametrize(
    ("build", "either"),
    [(each, "cold") for each in PROGRAMS] + [(each, "warm") for each in WARM],
    ids=lambda each: getattr(each, "__name__", each),
    indirect=["either"],
)
async def test_a_program_runs_as_it_does_alone(build, either):
    agent, model = build(did := [])
    async with started(agent, context=lambda ctx: Basket()) as run:
        output = (await finished(run)).output
    adopted = output, [*model.seen], sorted(did, key=str)

    model.seen.clear()
    did.clear()
    alone = await agent.run("go", deps=Basket())  # also shows that the agent is unchanged
    assert adopted == (alone.output, model.seen, sorted(did, key=str))
    assert type(output) is type(alone.output)
