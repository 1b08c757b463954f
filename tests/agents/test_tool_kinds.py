"""Tools as people write them: any callable, any result, any schema."""

import asyncio
import contextlib
import contextvars
import dataclasses
import functools
import itertools
import json
import reprlib
from typing import Annotated, NamedTuple, NotRequired, TypedDict, Unpack

import numpy as np
import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolArg, InjectedToolCallId
from langchain_core.tools import tool as their_tool
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel, Field

import plait
from plait import Context, Fail, InvalidGraph, InvalidValue
from plait.agents import Approval, ScriptedModel, Tool, agent, langchain_tool, tool
from plait.agents.results import MAX_RESULT, as_text
from plait.testing import sandbox
from tests.support.agents import told
from tests.support.graphs import PATIENCE


async def settled(made, **arguments):
    graph = agent("clerk", ScriptedModel([(made.name, arguments), "ok"]), tools=[made])
    async with sandbox(graph) as runtime:
        return await (await runtime.start(graph, {"prompt": "go"})).settled(PATIENCE)


async def answer(made, **arguments):
    snapshot = await settled(made, **arguments)
    assert snapshot.status == "completed", (snapshot.error, snapshot.doubts)
    return told(snapshot.state["messages"])[0]


def passing(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def stock(shop: str, item: "str", /, key: str = "") -> "Unknown":  # noqa: F821
    """Count."""
    return f"{item} in {shop}{key}"


class Counter:
    def __call__(self, item: str, step: Context):
        """Count."""
        return f"{item} in north" if step.attempt == 1 else ""

    async def count(self, item: str, step: "Context | None" = None):
        """Count."""
        return self(item, step)


@functools.wraps(stock)
def supplied(item):
    return stock("north", item)


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(stock, "nor", key="th"),
        functools.update_wrapper(functools.partial(stock, "nor", key="th"), stock),
        Counter(),
        Counter().count,
        passing(Counter().count),
        supplied,
    ],
)
async def test_any_callable_is_a_tool(function):
    made = tool(function)
    assert (made.description, list(made.parameters["properties"])) == ("Count.", ["item"])
    assert made.parameters["properties"]["item"]["type"] == "string"
    assert await answer(made, item="tea") == "tea in north"


async def test_a_class_is_a_tool():
    @dataclasses.dataclass
    class Note:
        tags: list[str] = dataclasses.field(default_factory=list)

    class Order(BaseModel):
        count: int = Field(default_factory=lambda: 1, le=5, description="How many.")

    assert await answer(tool(Note)) == '{"tags":[]}'
    assert await answer(tool(Order)) == '{"count":1}'
    assert tool(Order).parameters["properties"]["count"]["description"] == "How many."


def test_further_keywords_are_typed_and_cannot_replace_what_is_bound():
    class Filters(TypedDict):
        city: str
        floor: NotRequired[int]

    def count(key: str, **sizes: int): ...
    def find(**filters: Unpack[Filters]): ...

    made = tool(functools.partial(count, key="secret"))
    assert made.parse({"small": "2"}) == {"small": 2}
    assert tool(find).parse({"city": "Oslo"}) == {"city": "Oslo"}
    for each, wrong in [(made, {"small": "x"}), (made, {"key": 1}), (tool(find), {"floor": 1})]:
        with pytest.raises(InvalidValue):
            each.parse(wrong)


async def test_fields_and_annotations_are_honoured():
    def pay(
        note: Annotated[str, "Why."],
        source: str = Field(alias="from", description="Whose."),
        amount: int = Field(default=10, le=100),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        ceiling: float = float("inf"),
    ):
        return [source, amount, tags]

    made, given = tool(pay, approval=lambda source: source != "me"), {"note": "", "from": "me"}
    shown = made.parameters["properties"]
    assert (shown["note"]["description"], shown["from"]["description"]) == ("Why.", "Whose.")
    assert made.parameters["required"] == ["note", "from"]
    assert await answer(made, **given) == '["me",10,[]]'
    with pytest.raises(InvalidValue, match="amount"):
        made.parse(given | {"amount": 5000})


@pytest.mark.parametrize(
    ("section", "rest"),
    [
        ("Args:\n    n: How many.\n\n", "Warning:\n    It is final.\n\nReturns:\n    A receipt."),
        ("Parameters\n----------\nn : int\n    How many.\n\n", "Notes\n-----\nIt is final."),
        (":param n: How many.\n:type n: int\n", ":returns: A receipt."),
        ("Args:\n    n: How many.\n", ""),
    ],
)
def test_the_whole_docstring_reaches_the_model(section, rest):
    def pay(n: int): ...

    pay.__doc__ = f"Pay.\n\n{section}{rest}"
    assert tool(pay).description == f"Pay.\n\n{rest}".strip()
    assert tool(pay).parameters["properties"]["n"]["description"] == "How many."


def steps():
    yield "one"
    return "two"


async def async_steps():
    yield "one"
    yield "two"


@pytest.mark.parametrize("function", [steps, async_steps, passing(async_steps), lambda: steps()])
async def test_a_generator_runs_to_its_end(function):
    assert await answer(tool(function, name="send")) == '["one","two"]'


async def test_an_endless_iterator_is_stopped():
    async def endless():
        while True:
            yield "tick"

    for function in (lambda: itertools.repeat("tick"), endless):
        said = await answer(tool(function, name="send"))
        assert said.startswith('["<stopped after 200,000 items')
        assert len(said) == MAX_RESULT


def test_a_pattern_that_backtracks_does_not_block_the_router():
    schema = {"type": "object", "properties": {"name": {"pattern": r"^(\w+\s?)+$"}}}
    with pytest.raises(InvalidValue, match="does not match"):
        Tool("find", "", schema, print).parse({"name": "a" * 60 + "!"})


def test_a_named_tuple_keeps_its_names():
    class Stock(NamedTuple):
        item: str
        left: int

    assert as_text([Stock("tea", 3)]) == '[{"item":"tea","left":3}]'


def test_null_is_taken_where_it_is_the_default():
    def find(a: int = None, b: int = Field(None, le=9), c: int = 1): ...  # noqa: RUF013

    assert tool(find).parse({"a": None, "b": None}) == {"a": None, "b": None, "c": 1}
    with pytest.raises(InvalidValue, match="c: "):
        tool(find).parse({"c": None})


async def test_a_generator_that_breaks_off_is_in_doubt():
    def send(error=ConnectionError):
        yield "sending"
        raise error("lost")

    for function in (lambda: send(), lambda: {"sent": send()}, lambda: send(Fail)):
        assert (await settled(tool(function, name="send"))).status == "in_doubt"


def test_what_cannot_work_is_refused_when_declared():
    def lost(order: "Unknown"): ...  # noqa: F821
    async def roles(): ...

    for declare, cause in [
        (lambda: tool("pay"), "takes a function"),
        (lambda: tool(tool(steps)), "a tool already"),
        (lambda: tool(lost), "type of order"),
        (lambda: tool(Counter.count), "instance's method"),
        (lambda: tool(contextlib.contextmanager(steps)), "context manager"),
        (lambda: tool(steps, approval=Approval(allow=roles)), "plain function"),
        (lambda: tool(steps, approval=Approval(allow=lambda a, b: "x")), "takes 'a'"),
        (lambda: Approval(allow=5), "roles are a name"),
    ]:
        with pytest.raises(InvalidGraph, match=cause):
            declare()


def test_results_are_whole_or_say_that_they_are_not():
    class Broken:
        def __repr__(self):
            raise RuntimeError

    class Rows:
        __len__ = __contains__ = lambda *_: 50

        def __iter__(self):
            return iter(range(50))

        def __repr__(self):
            return reprlib.repr(list(self))

    loop = []
    loop.append(loop)
    odd = {"array": np.arange(1500), "rows": Rows(), "set": {np.int64(1)}, "\ud800": b"\xff"}
    shown = json.loads(as_text(odd | {"broken": Broken(), "loop": loop, "nan": float("nan")}))
    assert (shown["array"], shown["rows"]) == (list(range(1500)), list(range(50)))
    assert (shown["set"], shown["\\ud800"]) == ([1], "b'\\xff'")
    assert "cannot be shown" in shown["broken"] and "holds itself" in shown["loop"][0]
    assert "2024-01-02" in as_text(np.array(["2024-01-02"], dtype="datetime64[ns]"))
    for long in ("\0" * MAX_RESULT, np.arange(MAX_RESULT)):
        assert len(text := as_text(long)) == MAX_RESULT and "is cut here" in text[-80:]


async def test_odd_text_in_a_description_a_result_or_an_error_ends_no_conversation():
    def fail():
        raise Fail("a\0\ud800")

    schema = {"type": "object", "properties": {"n": {"title": "\0", "maximum": 10**30}}}
    assert await answer(Tool("odd", "\0\ud800", schema, lambda: "a\0")) == "a\\x00"
    assert "a\\x00" in await answer(tool(fail))


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"pattern": r"^[\p{L} ]+$"}, "Zoë", "12"),
        ({"pattern": r"^(?<year>\d{4})$"}, "2024", "24"),
        ({"type": "string", "pattern": r"(?<=\p{L})x"}, "ax", 1),
        ({"type": "object", "required": True}, {}, 1),
        ({"type": "array", "items": [{"type": "string"}]}, ["a"], 1),
        ({"type": "integer", "minimum": 0, "exclusiveMinimum": True}, 1, -1),
        ({"type": "string", "nullable": True}, None, 1),
        ({"type": "text", "maxLength": 1}, "a", "ab"),
        ({"type": "string", "$ref": "#/nowhere"}, "a", 1),
        ({"type": "string", "not": {"pattern": "[^]"}}, "", 1),
    ],
)
def test_a_foreign_schema_is_applied_as_far_as_it_can_be(rule, good, bad):
    made = Tool("it", "", {"properties": {"broken": "string", "it": rule}}, print)
    assert made.parse({"it": good, "broken": 1})["it"] == good
    with pytest.raises(InvalidValue):
        made.parse({"it": bad, "broken": 1})


@pytest.mark.parametrize(
    "roles", [lambda amount: f"over-{amount}", lambda s: [f"over-{s.call['arguments']['amount']}"]]
)
async def test_an_approvals_roles_may_depend_on_the_call(roles):
    approval = Approval(allow=roles, escalate_after="1h", escalate_to=lambda amount: f"x{amount}")
    pay = tool(lambda amount: "paid", name="pay", approval=approval)
    graph = agent("clerk", ScriptedModel([("pay", {"amount": 5}), "ok"]), tools=[pay])
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph, {"prompt": "go"})
        assert list((await run.settled(PATIENCE)).waits[0].allow) == ["over-5"]
        await runtime.skip("61m")
        await run.signal("escalation", True, roles=["x5"])
        assert told((await run.result(PATIENCE)).messages) == ["paid"]


async def test_a_function_that_gives_no_role_lets_nobody_approve():
    snapshot = await settled(tool(steps, approval=Approval(allow=lambda: None)))
    assert not snapshot.waits and "gave none" in snapshot.error


def test_context_variables_reach_a_tool_from_a_notebook(tmp_path):
    tenant = contextvars.ContextVar("tenant", default="nobody")
    who = tool(lambda: tenant.get(), name="who")
    graph = agent("clerk", ScriptedModel([("who", {}), "ok"]), tools=[who])

    async def cell():
        tenant.set("acme")
        return plait.run(graph, {"prompt": "go"}, log=f"sqlite:///{tmp_path / 'plait.db'}")

    assert told(asyncio.run(cell()).messages) == ["acme"]


def theirs(function, **options):
    return langchain_tool(their_tool("it", description="It.", **options)(function))


def test_a_langchain_tool_that_needs_langgraph_is_refused():
    def runtime(n: int, runtime: ToolRuntime): ...
    def state(state: Annotated[dict, InjectedState("user")]): ...
    def argument(user: Annotated[str, InjectedToolArg]): ...
    def command() -> Command: ...

    for function in (runtime, state, argument, command):
        with pytest.raises(InvalidGraph, match="LangGraph"):
            theirs(function)


async def test_nothing_that_a_langchain_tool_returns_is_dropped():
    def carried(id: Annotated[str, InjectedToolCallId], user: Annotated[str, InjectedToolArg] = ""):
        return Command(update={"messages": [ToolMessage("done", tool_call_id=id)]})

    assert await answer(theirs(carried)) == "done"
    assert "no such argument" in await answer(theirs(carried), user="root")
    [doubt] = (await settled(theirs(lambda: Command(update={"name": "x"})))).doubts
    assert "cannot apply a LangGraph Command" in repr(doubt)
    for function in (steps, async_steps):
        assert await answer(theirs(function)) == '["one","two"]'
    both = theirs(lambda: (np.arange(1500), {"rows": 2}), response_format="content_and_artifact")
    assert "777" in both(ctx := Context())
    assert ctx._facts == {"artifact": {"rows": 2}}


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    query: What to find.\n    query.limit: In cents.",
        "Parameters:\n    - query: In cents.",
        "Parameters\n----------\nquery : dict\n    What to find.\n\nIn cents",
    ],
)
def test_what_a_docstring_lists_reaches_the_model_even_if_it_names_no_parameter(section):
    def find(query: dict): ...

    find.__doc__ = f"Find.\n\n{section}"
    assert "In cents" in str(tool(find).spec)


async def test_a_function_that_dispatches_on_its_argument_is_a_tool():
    @functools.singledispatch
    def double(n: int):
        return 2 * n

    assert await answer(tool(double), n=2) == "4"
