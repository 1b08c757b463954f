"""The functions in `steps=` get a tool's arguments as the tool does, in every framework."""

import re
from typing import Annotated, TypedDict
from uuid import uuid4

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool, tool
from pydantic import BaseModel, Field

import plait
from plait.adapters import adopt
from plait.adapters.signatures import ToolSignature
from plait.agents import Approval
from plait.testing import sandbox
from tests.adapters.on_langgraph import support
from tests.adapters.on_pydantic_ai import fakes as pydantic_fakes
from tests.adapters.openai_agents import fakes as openai_fakes


def on_langgraph(pay, *calls):
    pay = pay if isinstance(pay, StructuredTool) else tool(pay, description="Pay.")
    return create_agent(support.calling(*([("pay", each)] for each in calls)), [pay])


def on_pydantic_ai(pay, *calls):
    model = pydantic_fakes.FakeModel(*(pydantic_fakes.call("pay", **each) for each in calls))
    return pydantic_ai.Agent(model, tools=[pay], retries=5)


def on_openai_agents(pay, *calls):
    model = openai_fakes.FakeModel(*(openai_fakes.call("pay", **each) for each in calls))
    return agents.Agent("payer", model=model, tools=[agents.function_tool(pay)])


every = pytest.mark.parametrize("build", [on_langgraph, on_pydantic_ai, on_openai_agents])


def paying(paid, error=None):
    def pay(amount: int, currency: str = "EUR") -> str:
        paid.append(amount)
        if error:
            raise error
        return "paid"

    return pay


async def settled(agent, input="go", **steps):
    graph = adopt(agent, steps=steps)
    async with sandbox(graph, auto_skip=True) as runtime:
        return await support.settled(await runtime.start(graph, {"input": input}))


@every
async def test_an_approval_reads_the_arguments_as_the_tool_does(build, cold):
    calls = {}, {"amount": "x"}, {"amount": "5"}, {"amount": "500", "limit": 900}
    approval = Approval(
        when=lambda amount, currency, limit=100: amount > limit and currency == "EUR",
        allow=lambda amount, currency: f"{amount + 1} {currency}",
    )
    if build is on_pydantic_ai:  # which refuses an unknown argument by itself
        del calls[-1]["limit"]
    now = await settled(build(paying(paid := []), *calls), pay={"approval": approval})
    assert ([wait.allow for wait in now.waits], paid) == ([["501 EUR"]], [5])


async def test_the_frameworks_own_approval_reads_them_so_too():
    pay = pydantic_ai.Tool(paying([]), requires_approval=True)
    approval = Approval(allow=lambda amount, currency: f"{amount + 1} {currency}")
    now = await settled(on_pydantic_ai(pay, {"amount": "5"}), pay={"approval": approval})
    assert [wait.allow for wait in now.waits] == [["6 EUR"]]


async def test_the_fields_of_a_tools_only_model_are_its_arguments():
    class Payment(BaseModel):
        amount: int

    def pay(payment: Payment):
        raise AssertionError

    agent = on_pydantic_ai(pay, {"amount": "500"})
    now = await settled(agent, pay={"approval": lambda amount: amount > 100})
    assert [wait.name for wait in now.waits] == ["approval"]


async def test_where_nothing_converts_an_argument_the_model_is_told_of_a_wrong_type():
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    pay = StructuredTool(name="pay", func=paying(paid := []), args_schema=schema)
    agent = on_langgraph(pay, {"amount": "500"}, {"amount": 5})
    now = await settled(agent, pay={"approval": lambda amount: amount == 500})
    assert (now.status, paid) == ("completed", [5])
    assert "Not run: its arguments are invalid. amount" in now.state["answer"]


@pytest.mark.parametrize(
    ("lines", "fits"),
    [(None, True), ([{"sum": 1.0}], True), ([{"sum": "1"}], False), ([{"sum": True}], False)],
)
def test_a_schemas_types_are_checked_all_the_way_down(lines, fits):
    class Line(BaseModel):
        sum: int

    class Order(BaseModel):
        lines: list[Line] | None

    signature = ToolSignature(Order.model_json_schema())
    if fits:
        assert signature.read({"lines": lines}) == {"lines": lines}
    else:
        with pytest.raises(plait.InvalidValue, match="lines"):
            signature.read({"lines": lines})


async def test_a_person_is_asked_if_the_function_cannot_see_a_nodes_field():
    class State(TypedDict):
        orders: list[int]

    graph = support.chain(State, ("ship", lambda state: {}))
    now = await settled(graph, {"orders": [*range(999)]}, ship={"approval": lambda orders: orders})
    assert [wait.name for wait in now.waits] == ["approval"]


@every
async def test_reconcile_gets_the_defaults(build, cold):
    async def reconcile(amount, currency):
        found.append((amount, currency))
        return "paid"

    agent, found = build(paying(paid := [], OSError()), {"amount": "5"}), []
    now = await settled(agent, pay={"reconcile": reconcile, "grace": 0})
    assert (now.status, paid, found) == ("completed", [5], [(5, "EUR")])


@every
async def test_undo_gets_the_defaults(build, cold):
    undone = []
    options = {
        "undo": lambda amount, currency, result: undone.append((amount, currency, result)),
        "approval": lambda amount: 1 / amount > 1,  # which fails the run at the second call
    }
    now = await settled(build(paying([]), {"amount": "5"}, {"amount": 0}), pay=options)
    assert (now.status, undone) == ("failed", [(5, "EUR", "paid")])


@every
async def test_reconcile_is_not_given_another_id_than_the_tool_had(build):
    def pay(id: Annotated[str, Field(default_factory=lambda: uuid4().hex)]):
        raise OSError

    asked = []
    now = await settled(build(pay, {}), pay={"reconcile": lambda id: asked.append(id), "grace": 0})
    assert (len(now.doubts), asked) == (1, [])


@every
@pytest.mark.parametrize(
    ("steps", "why"),
    [
        ({"model": {"approval": True}}, "'model' is not a tool"),
        ({"model": {"idempotent": True}}, "needs no idempotent"),
        ({"model": {"reconcile": lambda: None}}, "needs no reconcile"),
        ({"model": {"undo": lambda: None}}, "needs no undo"),
        ({"pay": {"approval": lambda sum: True}}, "approval of 'pay' takes 'sum'"),
        ({"pay": {"approval": Approval(allow=lambda sum: "a")}}, "approval of 'pay' takes 'sum'"),
        ({"pay": {"reconcile": lambda result: None}}, "It may take: amount, currency, ctx."),
        ({"pay": {"undo": lambda ctx, result, sum: None}}, "undo of 'pay' takes 'sum'"),
    ],
)
def test_adopt_refuses_what_a_run_could_not_honour(build, steps, why):
    with pytest.raises(plait.InvalidGraph, match=re.escape(why)):
        adopt(build(paying([])), steps=steps)
