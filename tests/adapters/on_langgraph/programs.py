"""The kinds of program that LangGraph teaches. Each notes what it does in `did`."""

import asyncio
import operator
import warnings
from collections import Counter
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, NamedTuple

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelFallbackMiddleware,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
    before_model,
    dynamic_prompt,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.config import get_store
from langgraph.errors import NodeError
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.managed import RemainingSteps
from langgraph.prebuilt import ToolNode, ToolRuntime, create_react_agent, tools_condition
from langgraph.runtime import Runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Overwrite, RetryPolicy, Send, interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

import plait
from tests.adapters.on_langgraph.support import HELLO, FakeModel, calling, chain

PROGRAMS = {}


class Case(NamedTuple):
    graph: Any
    input: Any = HELLO
    answer: Any = None
    context: Any = None


def program(build):
    PROGRAMS[build.__name__] = build
    return build


class Notes(TypedDict, total=False):
    notes: Annotated[list, operator.add]
    item: Any


def noting(name, did):
    def node(state):
        did.append(name)
        return {"notes": [name]}

    return name, node


def paying(did):
    def pay(amount: int) -> dict:
        """Pay."""
        did.append(f"pay {amount}")
        return {"paid": amount}

    return pay


@program
def a_loop_with_an_impure_edge(did):
    class State(Notes):
        left: RemainingSteps

    turns = iter(["work", "work", END])
    builder = StateGraph(State).add_node("work", lambda state: {"notes": [state["left"]]})
    builder.add_conditional_edges(START, lambda state: did.append("enter") or "work")
    builder.add_conditional_edges(
        "work", lambda state: did.append(len(state["notes"])) or next(turns)
    )
    return Case(builder.compile().with_config(recursion_limit=9), {"notes": []})


@program
def map_reduce_with_a_deferred_node(did):
    async def square(state):
        did.append(state["item"])
        return {"notes": [state["item"] ** 2]}

    builder = StateGraph(Notes).add_node(square).add_node(*noting("slow", did))
    builder.add_node(*noting("slower", did)).add_node(*noting("begin", did))
    builder.add_node(
        "total", lambda state: {"notes": Overwrite([repr(state["notes"])])}, defer=True
    )
    builder.add_conditional_edges(
        "begin", lambda _: [Send("square", {"item": n}) for n in (1, 2, 3)]
    )
    builder.add_edge(START, "begin").add_edge("begin", "slow").add_edge("slow", "slower")
    return Case(builder.add_edge("square", "total").add_edge("slower", "total").compile(), {})


@program
def commands_and_subgraphs(did):
    def leave(state):
        return Command(graph=Command.PARENT, update={"notes": ["left"]}, goto="after")

    def choose(state):
        return Command(update={"item": 1}, goto=["shared", "other"])

    builder = StateGraph(Notes).add_node(choose).add_node(*noting("after", did))
    builder.add_node(
        "shared", chain(Notes, noting("a", did), ("deep", chain(Notes, noting("b", did), leave)))
    )
    builder.add_node("other", chain(Notes, noting("c", did), leave)).add_edge(START, "choose")
    builder.add_node(*noting("edge", did))
    return Case(
        builder.add_conditional_edges("other", lambda _: did.append("?") or "edge").compile(), {}
    )


@program
def a_graph_and_tasks_inside_a_node(did):
    def confirm(state):
        return {"notes": [interrupt("inner?")]}

    @task
    def charge(amount):
        did.append("charge")
        return amount

    first, inner = chain(Notes, noting("first", did)), chain(Notes, noting("a", did), confirm)

    def outer(state):
        notes = [charge(5).result(), *first.invoke({})["notes"], *inner.invoke({})["notes"]]
        return {"notes": [*notes, interrupt("outer?")]}

    return Case(chain(Notes, outer), {}, str.upper)


@program
def tasks_that_interrupt_inside_a_node_with_a_timeout(did):
    @task(retry_policy=RetryPolicy(initial_interval=0.001, jitter=False, retry_on=KeyError))
    def flaky():
        did.append("flaky")
        return {2: "at last"}[did.count("flaky")]

    @task
    async def confirm(text):
        did.append(answer := interrupt(text))
        return answer

    async def both(state):
        return {"notes": [await flaky(), *await asyncio.gather(confirm("a"), confirm("b"))]}

    def leave(state):
        return Command(graph=Command.PARENT, update={"notes": [interrupt("c")]})

    inner = chain(Notes, leave)

    async def timed(state):
        return await inner.ainvoke({"notes": [interrupt("d")]})

    builder = StateGraph(Notes).add_node(both).add_node(timed, timeout=60)
    return Case(builder.add_edge(START, "both").add_edge("both", "timed").compile(), {}, str.upper)


@program
def nodes_that_return_the_whole_state(did):
    class State(MessagesState):
        plain: list

    def grow(state):
        state["plain"].append(len(state["messages"]))
        state["messages"].append(AIMessage("more"))
        return state

    def edit(state):
        state["messages"][0].content = "edited"
        return state

    return Case(chain(State, grow, ("again", grow), edit), HELLO | {"plain": [0]})


@program
def nodes_that_change_the_state_in_place(did):
    @dataclass
    class State:
        messages: Annotated[list, add_messages]
        tries: list

    def guard(state):
        state.messages[0].content += "!"
        state.tries.append(1)
        return {"messages": [AIMessage("checked")]}

    builder = StateGraph(State).add_node(guard).add_edge(START, "guard")
    builder.add_conditional_edges("guard", lambda state: END if state.tries[1:] else "guard")
    return Case(builder.compile(), HELLO | {"tries": []})


@program
def an_agent_on_the_fake_model_of_langchain(did):
    class FakeWithTools(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    call = {"name": "pay", "args": {"amount": 1}, "id": "1"}
    model = FakeWithTools(messages=iter([AIMessage("On it.", tool_calls=[call]), "Paid."]))
    return Case(create_agent(model, [paying(did)]))


@program
def the_older_prebuilt_agent(did):
    with warnings.catch_warnings(action="ignore"):  # it is deprecated
        model = calling([("pay", {"amount": 1}), ("pay", {"amount": 2})], seen=did)
        return Case(create_react_agent(model, [paying(did)], prompt="Be brief."))


class Level(Enum):
    HIGH = "high"


@dataclass(frozen=True)
class Point:
    x: int
    tags: tuple | None = None


class Order(BaseModel):
    total: Decimal
    points: list[Point] = []


@program
def typed_state(did):
    class State(BaseModel):
        order: Order
        rest: dict = {}

    class Output(TypedDict):
        rest: dict
        order: Order

    def fill(state: State):
        odd = [
            (1, {2}),
            b"\xff",
            date(2030, 1, 2),
            Level.HIGH,
            float("inf"),
            "\0\ud800",
            Counter("aab"),
        ]
        return {"rest": {"odd": odd, 3: {"$python": "tuple", "value": []}}}

    def grow(state: State):
        state.order.points.append(Point(1, ("a",)))
        return {"order": state.order}

    builder = StateGraph(State, output_schema=Output).add_sequence([fill, grow])
    return Case(builder.add_edge(START, "fill").compile(), State(order=Order(total=Decimal("1.5"))))


def _trimming(reducer, did):
    class State(TypedDict):
        messages: Annotated[list, reducer]

    def say(state):
        return {"messages": [("ai", "tuple"), {"role": "ai", "content": "dict"}, AIMessage("kept")]}

    def trim(state):
        did.append(len(state["messages"]))
        return {"messages": [RemoveMessage(each.id) for each in state["messages"][:-1]]}

    given = {"messages": [("user", "a"), {"role": "user", "content": "b"}, HumanMessage("c")]}
    return Case(chain(State, say, trim, ("again", say)), given)


@program
def removing_messages(did):
    return _trimming(add_messages, did)


@program
def removing_messages_under_a_reducer_of_ones_own(did):
    return _trimming(lambda old, new: add_messages(old, new)[-9:], did)


@program
def removing_the_messages_of_tools(did):
    def trim(state):
        return {"messages": [RemoveMessage(m.id) for m in state["messages"] if m.type == "tool"]}

    agent = create_agent(calling([("pay", {"amount": 1}), ("gone", {})]), [paying(did)])
    return Case(chain(MessagesState, ("agent", agent), trim, ("after", lambda _: None)))


@program
def removing_messages_from_a_transcript(did):
    return _trimming(TranscriptChannel, did)


@program
def a_delta_channel_and_a_reducer_that_works_in_place(did):
    def extend(old, new):
        old.extend(new)
        return old

    class State(TypedDict):
        notes: Annotated[list, DeltaChannel(lambda old, batch: sum(batch, old))]
        more: Annotated[list, extend]

    def add(state):
        return {"notes": [len(state["notes"])], "more": [len(state["more"])]}

    return Case(chain(State, add, ("b", add), ("c", add)), {"notes": ["first"]})


@program
def interrupts_in_turn_and_at_once(did):
    def twice(state):
        return {"notes": [interrupt("name?"), interrupt({"confirm": True})]}

    def once(state):
        did.append(answer := interrupt("other?"))
        return {"notes": [answer]}

    builder = StateGraph(Notes).add_node(twice).add_node("sub", chain(Notes, once))
    return Case(builder.add_edge(START, "twice").add_edge(START, "sub").compile(), {}, repr)


@program
def context_and_store(did):
    @dataclass
    class User:
        name: str

    async def remember(state, runtime: Runtime[User]):
        await runtime.store.aput(("users",), runtime.context.name, {"likes": "tea"})

    def recall(state, config):
        item = get_store().get(("users",), "ada")
        return {
            "notes": [
                item.value,
                config["configurable"]["tone"],
                config["metadata"]["langgraph_node"],
            ]
        }

    graph = chain(Notes, remember, recall, store=InMemoryStore())
    return Case(graph.with_config(configurable={"tone": "dry"}), {}, context=User("ada"))


@program
def retries_and_error_handlers(did):
    def flaky(state):
        did.append("flaky")
        if did.count("flaky") == 1:
            raise plait.Fail("not yet")
        return {"notes": ["at last"]}

    def broken(state):
        raise plait.Fail("never")

    def handler(state, error: NodeError):
        return {"notes": [f"{error.node}: {error.error}"]}

    policy = RetryPolicy(initial_interval=0.001, jitter=False, retry_on=plait.Fail)
    builder = StateGraph(Notes).add_node(broken, error_handler=handler)
    builder.add_node("sub", chain(Notes, flaky), retry_policy=policy)
    return Case(builder.add_edge(START, "sub").add_edge("sub", "broken").compile(), {})


@program
def a_tool_node_with_every_kind_of_result(did):
    @tool(response_format="content_and_artifact")
    def fetch() -> tuple:
        """Fetch."""
        return "found", Point(2)

    @tool
    async def refuse() -> str:
        """Refuse."""
        raise ToolException("out of stock")

    @tool
    def odd(what: str):
        """Return what JSON cannot hold."""
        return {"date": date(2030, 1, 2), "none": None, "blocks": [{"type": "text", "text": "a"}]}[
            what
        ]

    calls = [
        ("pay", {"amount": 1}),
        ("pay", {"amount": "x"}),
        ("fetch", {}),
        ("refuse", {}),
        ("gone", {}),
    ]
    model = calling(
        calls, [("odd", {"what": each}) for each in ("date", "none", "blocks")], seen=did
    )
    builder = StateGraph(MessagesState)
    builder.add_node("think", lambda state: {"messages": model.invoke(state["messages"])})
    builder.add_node(ToolNode([paying(did), fetch, refuse, odd], handle_tool_errors=True))
    builder.add_conditional_edges("think", tools_condition)
    return Case(builder.add_edge(START, "think").add_edge("tools", "think").compile())


@program
def an_agent_whose_tools_use_the_state(did):
    class State(AgentState):
        name: str

    @tool
    def rename(name: str, runtime: ToolRuntime) -> Command:
        """Rename."""
        runtime.store.put(("names",), "last", {"was": runtime.state["name"]})
        said = ToolMessage("renamed", tool_call_id=runtime.tool_call_id)
        return Command(update={"name": name, "messages": [said]})

    @tool
    def greet(runtime: ToolRuntime) -> str:
        """Greet."""
        return f"{runtime.state['name']} {runtime.store.get(('names',), 'last').value}"

    model = calling([("rename", {"name": "Bo"})], [("greet", {})], [("Point", {"x": 4})], seen=did)
    options = {
        "state_schema": State,
        "store": InMemoryStore(),
        "response_format": ToolStrategy(Point),
    }
    return Case(create_agent(model, [rename, greet], **options), HELLO | {"name": "Al"})


@program
def an_agent_with_middleware(did):
    @dynamic_prompt
    def prompt(request):
        return f"There are {len(request.messages)} messages."

    @before_model
    def note(state, runtime):
        did.append("hook")

    @wrap_tool_call
    async def doubled(request, handler):
        call = request.tool_call | {"args": {"amount": request.tool_call["args"]["amount"] * 2}}
        return await handler(request.override(tool_call=call))

    model = calling([("pay", {"amount": 1}), ("pay", {"amount": 2})], seen=did)
    middleware = [
        prompt,
        note,
        doubled,
        ModelFallbackMiddleware(model),
        ModelCallLimitMiddleware(run_limit=5),
        ToolCallLimitMiddleware(tool_name="pay", run_limit=1),
    ]
    return Case(
        create_agent(FakeModel(reply=lambda _: 1 / 0), [paying(did)], middleware=middleware)
    )


@program
def an_agent_that_finds_a_tool_as_it_runs(did):
    pay = tool(paying(did))

    class Finder(AgentMiddleware):
        async def awrap_model_call(self, request, handler):
            return await handler(request.override(tools=[pay]))

        async def awrap_tool_call(self, request, handler):
            await request.runtime.store.aput(("calls",), "last", request.tool_call["args"])
            return await handler(request.override(tool=pay))

    model = calling([("pay", {"amount": 1})], seen=did)
    return Case(create_agent(model, middleware=[Finder()], store=InMemoryStore()))


@program
def an_agent_that_summarises(did):
    summary = SummarizationMiddleware(
        FakeModel(reply=lambda _: "gist"), trigger=("messages", 3), keep=("messages", 1)
    )
    given = {"messages": [("user", "a"), ("ai", "b"), ("user", "c"), ("ai", "d"), ("user", "e")]}
    return Case(create_agent(calling(seen=did), middleware=[summary]), given)


def _decide(request):
    if request["args"]["amount"] == 2:
        return {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 20}}}
    return {"type": "approve" if request["args"]["amount"] == 1 else "reject"}


def _reviewed(did, mode):
    model = calling([("pay", {"amount": each}) for each in (1, 2, 3)], seen=did)
    review = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode)
    return create_agent(model, [paying(did)], middleware=[review])


def _decide_all(asked):
    return {"decisions": [_decide(each) for each in asked["action_requests"]]}


@program
def a_human_in_the_loop(did):
    return Case(_reviewed(did, "batched"), answer=_decide_all)


@program
def a_human_in_the_loop_for_each_call(did):
    return Case(_reviewed(did, "per_call"), answer=_decide)


@program
def an_agent_as_a_tool(did):
    clerk = _reviewed(did, "batched")

    @tool
    def delegate(runtime: ToolRuntime) -> str:
        """Ask the clerk."""
        return clerk.invoke(HELLO, runtime.config)["messages"][-1].text

    return Case(create_agent(calling([("delegate", {})]), [delegate]), answer=_decide_all)


@program
def a_handoff_between_agents(did):
    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Hand over."""
        said = [*runtime.state["messages"], ToolMessage("over", tool_call_id=runtime.tool_call_id)]
        return Command(goto="second", update={"messages": said}, graph=Command.PARENT)

    builder = StateGraph(MessagesState).add_edge(START, "first")
    builder.add_node("first", create_agent(calling([("transfer", {})], seen=did), [transfer]))
    return Case(builder.add_node("second", create_agent(calling(seen=did))).compile())


@program
def an_entrypoint(did):
    @task
    def double(number):
        did.append(number)
        return Point(number * 2)

    @task(retry_policy=RetryPolicy(initial_interval=0.001, jitter=False, retry_on=plait.Fail))
    def flaky():
        did.append("flaky")
        if did.count("flaky") == 1:
            raise plait.Fail("not yet")

    @entrypoint(store=InMemoryStore())
    def work(numbers: list, *, store):
        points = [each.result() for each in [double(number) for number in numbers]]
        store.put(("work",), "count", {"points": len(points)})
        answer = interrupt([each.x for each in points])
        found = [each.value for each in store.search(("work",))]
        return [points, flaky().result(), double(answer).result(), found]

    return Case(work, [1, 2], sum)


@program
def an_async_entrypoint(did):
    @task
    async def review(text):
        return [text, interrupt(text)]

    @task
    async def broken():
        raise plait.Fail("no")

    @task
    async def ask(messages):
        return await calling(seen=did).ainvoke(messages)

    @entrypoint()
    async def work(text: str):
        reviews = await asyncio.gather(review(text), review(text * 2))
        try:
            await broken()
        except plait.Fail as error:
            reviews.append(str(error))
        return entrypoint.final(value=[reviews, await ask([HumanMessage(text)])], save=1)

    return Case(work, "a", str.upper)
