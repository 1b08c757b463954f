"""An error in the user's code keeps its frames: in the log, in `RunFailed` and in a doubt."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from plait import END, START, Client, Graph, RunFailed
from plait.agents import ScriptedModel, agent
from tests.support.graphs import reaches, serve

HIDDEN = "a local " + "value"


def total_of(order):
    hidden = HIDDEN
    return order["total"] + hidden


class State(BaseModel):
    n: int = 0


class Checked(BaseModel):
    n: Annotated[int, AfterValidator(lambda n: n and total_of({}))] = 0


def broken(*_):
    return total_of({})


def in_a_body(graph):
    graph.chain(START, graph.compute(lambda: broken(), name="parse"), END)


def in_an_edge(graph):
    graph.edge(START, END, when=broken)
    graph.edge(START, END)


def in_ask(graph):
    graph.chain(START, graph.wait("approval", ask=broken), END)


def in_over(graph):
    graph.map(START, over=broken, to=graph.compute(lambda: None, name="each"), join=END)
    graph.edge("each", END)


def in_a_child(graph):
    in_a_body(inner := Graph("inner", State))
    graph.chain(START, graph.child("inner", inner), END)


def in_a_validator(graph):
    graph.chain(START, graph.compute(lambda: {"n": 1}, name="parse"), END)


@pytest.mark.parametrize(
    "declare", [in_a_body, in_an_edge, in_ask, in_over, in_a_child, in_a_validator]
)
async def test_a_failure_has_the_frames_of_its_error(backend, declare):
    declare(graph := Graph("g", Checked if declare is in_a_validator else State))
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        with pytest.raises(RunFailed) as here:
            await run.result()
    async with Client(**backend.settings) as client:
        with pytest.raises(RunFailed) as elsewhere:
            await client.run(run.id).result()
        snapshot = await client.run(run.id).snapshot()
    text = here.value.traceback
    assert text == elsewhere.value.traceback == snapshot.traceback
    assert 'order["total"]' in text and text.endswith("KeyError: 'total'\n")
    assert HIDDEN not in text and "plait/roles" not in text
    assert isinstance(here.value.__cause__, KeyError)
    assert "total_of" in elsewhere.value.__notes__[0]


async def test_a_retry_clears_the_traceback(backend):
    graph, orders = Graph("g", State), [{"total": ""}, {}]
    graph.chain(START, graph.compute(lambda: total_of(orders.pop()) and None, name="parse"), END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        assert (await run.settled()).traceback
        await run.retry()
        await run.result()
        assert (await run.snapshot()).traceback is None


async def test_a_doubt_has_its_item_and_the_frames_of_the_tool_and_of_reconcile(backend):
    graph = Graph("g", State)

    @graph.tool(attempts=1)
    def pay(state):
        raise ConnectionError("the reply was lost")

    pay.reconcile(broken)
    graph.on_failure(lambda: broken(), name="page", attempts=1)
    graph.map(START, over=lambda: ["order 7"], to=pay, join=END)
    graph.edge(pay, END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        [doubt] = (await run.settled()).doubts
        [hook] = [e for e in await run.events() if e.type == "outcome" and e.node == "page"]
    assert (doubt.step, doubt.item, doubt.arguments) == ("1.0.1", "order 7", None)
    tool, check = doubt.traceback.split("Then reconcile raised")
    assert "in pay" in tool and "in total_of" in check
    assert "in total_of" in hook.payload["traceback"]


async def test_an_agents_doubt_has_its_arguments(backend):
    def pay(amount: int):
        raise ConnectionError("the reply was lost")

    graph = agent("clerk", ScriptedModel([("pay", {"amount": 5})]), tools=[pay])
    async with serve(backend, graph) as runtime:
        [doubt] = (await (await runtime.start(graph, {"prompt": "Pay."})).settled()).doubts
    assert (doubt.name, doubt.arguments) == ("pay", {"amount": 5})


async def test_a_default_that_raises_stalls_the_run_with_its_frames(backend):
    class Regional(BaseModel):
        region: str = Field(default_factory=lambda: broken())

    graph = Graph("g", Regional)
    graph.edge(START, END)
    async with serve(backend, graph), Client(**backend.settings) as client:
        run = await client.start("g")
        snapshot = await reaches(run, lambda snapshot: snapshot.stalled)
    assert "KeyError" in snapshot.stalled and "in total_of" in snapshot.traceback
