"""What `adopt` does for every framework, tried on the OpenAI Agents SDK."""

import re

import pytest
from agents import Agent, RunContextWrapper, function_tool

import plait
from plait.adapters import adopt, frameworks
from plait.agents import Approval, Price
from plait.apps import load_app
from plait.testing import sandbox
from tests.adapters.openai_agents.fakes import FakeModel, call, ended, output_of, started


def payer(paid=None, *replies, error=None, **options):
    @function_tool(**options)
    def pay(amount: int):
        paid.append(amount)
        if error:
            raise error
        return {"receipt": (amount,)}

    return Agent("payer", model=FakeModel(*replies or [call("pay", amount=5)]), tools=[pay])


async def coroutine(ctx):
    pass


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"steps": ["pay"]}, "steps= takes options by name"),
        ({"steps": {"pya": {}}}, "Did you mean 'pay'?"),
        ({"steps": {"search": {}}}, "It has: model, pay."),
        ({"steps": {"pay": True}}, "must be a dict"),
        ({"steps": {"pay": {"readonly": True}}}, "no option 'readonly'"),
        ({"steps": {"pay": {"kind": "wait"}}}, "kind of 'pay' must be one of"),
        ({"steps": {"pay": {"approval": "finance"}}}, "True, an Approval or a function"),
        ({"steps": {"pay": {"grace": 5}}}, "grace but no reconcile"),
        ({"steps": {"pay": {"undo": "refund"}}}, "must be functions"),
        ({"steps": {"pay": {"attempts": 0}}}, "attempts"),
        ({"steps": {"pay": {"timeout": "soon"}}}, "timeout"),
        ({"steps": {"pay": {"read_only": True, "reconcile": print}}}, "reconcile"),
        ({"steps": {"pay": {"kind": "model", "idempotent": True}}}, "idempotent"),
        ({"price": 3}, "price= takes"),
        ({"price": {"fake": 3}}, "price= takes"),
        ({"context": {"user": "Ada"}}, "context= takes"),
        ({"context": coroutine}, "context= takes"),
        ({"name": ""}, "name"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, why):
    with pytest.raises(plait.InvalidGraph, match=re.escape(why)):
        adopt(payer(), **options)


@pytest.mark.parametrize("thing", [None, "agent", Agent, print])
def test_something_that_is_no_agent_is_refused(thing):
    with pytest.raises(plait.InvalidGraph, match="adopt takes a compiled LangGraph graph"):
        adopt(thing)


@pytest.mark.parametrize("version", ["0.9.12", "7.0.0rc1"])
def test_a_version_out_of_range_is_refused_with_the_command_to_run(version, monkeypatch):
    monkeypatch.setattr(frameworks, "version", lambda _: version)
    with pytest.raises(plait.InvalidSetting, match=f"{version} is outside.*'openai-agents>="):
        adopt(payer())


def test_the_graph_has_the_agents_name_unless_it_is_given_one():
    own, given = adopt(payer()), adopt(payer(), name="desk", version="2")
    assert [(own.name, own.version), (given.name, given.version)] == [("payer", "1"), ("desk", "2")]


async def test_an_approval_goes_by_the_arguments_and_to_its_roles():
    approval = Approval(when=lambda amount: amount > 1, allow=lambda amount: f"up to {amount}")
    agent = payer(paid := [], call("pay", amount=1), call("pay", amount=5))
    async with started(agent, steps={"pay": {"approval": approval}}) as run:
        [wait] = (await run.settled(30)).waits
        assert (wait.name, wait.allow, paid) == ("approval", ["up to 5"], [1])
        with pytest.raises(plait.NotAllowed):
            await run.signal("approval", True, roles=["up to 1"])
        await run.signal("approval", True, roles=["up to 5"])
        await ended(run)
    assert paid == [1, 5]


async def test_the_frameworks_own_approval_keeps_the_roles_of_the_option():
    steps = {"pay": {"approval": Approval(when=lambda: False, allow="finance")}}
    async with started(payer([], needs_approval=True), steps=steps) as run:
        assert [wait.allow for wait in (await run.settled(30)).waits] == [["finance"]]


async def test_a_function_that_gives_no_roles_lets_nobody_approve():
    steps = {"pay": {"approval": Approval(allow=lambda amount: [])}}
    with pytest.raises(plait.RunFailed, match="gave none"):
        await output_of(payer(paid := []), steps=steps)
    assert paid == []


async def test_an_approval_function_that_raises_ends_the_run():
    with pytest.raises(plait.RunFailed, match="division by zero"):
        await output_of(payer(paid := []), steps={"pay": {"approval": lambda amount: amount / 0}})
    assert paid == []


async def test_an_approval_function_is_not_given_invalid_arguments():
    agent = payer(
        paid := [],
        call("pay"),
        call("pay", "{oops"),
        call("pay", amount="x"),
        call("pay", amount=1),
    )
    await output_of(agent, steps={"pay": {"approval": lambda amount: amount > 1}})
    assert paid == [1]


@pytest.mark.parametrize("answered", [True, False])
async def test_an_approval_escalates_and_expires(answered, cold):
    approval = Approval(allow="clerk", escalate_after="1h", escalate_to="boss", expire_after="3h")
    graph = adopt(payer(paid := []), steps={"pay": {"approval": approval}})
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph, {"input": "go"})
        await run.settled(30)
        await runtime.skip("170m")
        assert [(w.name, w.allow) for w in (await run.settled(30)).waits] == [
            ("escalation", ["boss"])
        ]
        await (run.signal("escalation", True, roles=["boss"]) if answered else runtime.skip("11m"))
        told = "{'receipt': (5,)}" if answered else "Not run: nobody approved it in time."
        assert (await ended(run), paid) == (told, [5] * answered)


async def test_a_run_that_fails_undoes_the_calls_that_were_made(cold):
    undone = []
    replies = call("pay", amount=1), call("pay", amount="x"), call("pay", amount=2)
    steps = {"pay": {"undo": lambda amount, result: undone.append((amount, result))}}
    with pytest.raises(plait.RunFailed, match="gone"):
        await output_of(payer([], *replies, plait.Fail("gone")), steps=steps)
    assert undone == [(2, {"receipt": [2]}), (1, {"receipt": [1]})]


async def test_a_tool_with_a_pool_runs_in_that_pool(backend):
    @function_tool
    def where(run: RunContextWrapper) -> str:
        return run.context

    agent, settings = Agent("a", model=FakeModel(call("where")), tools=[where]), backend.settings
    graph = adopt(agent, steps={"where": {"pool": "payments"}}, context=lambda ctx: ctx.deps)
    async with (
        plait.Runtime(graph, pools=["default"], deps="office", **settings) as runtime,
        plait.Runtime(graph, roles=["tool"], pools=["payments"], deps="bank", **settings),
    ):
        assert await ended(await runtime.start(graph, {"input": "go"})) == "bank"


@pytest.mark.parametrize(
    ("price", "cost"),
    [(Price(1e6, 0), 20), ({"fake": Price(0, 1e6)}, 4), ({"other": Price(1, 1)}, None)],
)
async def test_a_price_gives_the_cost(price, cost):
    async with started(payer([]), price=price) as run:
        assert (await run.settled(30)).usage.get("cost") == cost


class Declined(KeyError):
    def __init__(self, code, *, card):
        super().__init__(f"declined with {code}")
        self.code, self.card = code, card


async def test_an_error_comes_back_with_its_class_its_text_and_its_code(cold):
    def explain(ctx, error):
        return repr((isinstance(error, Declined), str(error), error.code, hasattr(error, "card")))

    error = Declined(51, card="4242 4242")
    agent = payer([], error=error, failure_error_function=explain)
    async with started(agent, steps={"pay": {"fails_on": [Declined]}}) as run:
        assert await ended(run) == repr((True, str(error), 51, False))
        assert "4242 4242" not in repr(await run.events())


async def test_an_error_whose_class_is_out_of_reach_comes_back_as_the_nearest_one():
    class Local(LookupError):
        pass

    agent = payer([], error=Local(), failure_error_function=lambda _, e: type(e).__name__)
    assert await output_of(agent, steps={"pay": {"fails_on": [Local]}}) == "LookupError"


async def test_a_chat_with_no_input_waits_for_its_first_message():
    async with started(payer([], "Hello."), None, chat=True) as run:
        assert [wait.name for wait in (await run.settled(30)).waits] == ["message"]
        await run.signal("message", "Hi.")
        assert [wait.question for wait in (await run.settled(30)).waits] == ["Hello."]


@pytest.fixture
def file_of(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # so that what loading adds to the path is undone

    def write(source):
        (path := tmp_path / "their_agent.py").write_text(f"from agents import Agent\n{source}")
        return path

    return write


def test_a_files_only_agent_is_adopted_once_under_its_variables_name(file_of):
    path = file_of("helper = Agent('The helper')")
    graph = load_app(f"{path}:helper").main
    assert (graph.name, load_app(f"{path}:helper").main) == ("helper", graph)


def test_a_file_with_one_agent_needs_no_name(file_of):
    assert load_app(str(file_of("helper = Agent('h')"))).main.name == "helper"


@pytest.mark.parametrize("name", ["", ":third"])
def test_a_file_with_two_agents_needs_the_name_of_one(file_of, name):
    path = file_of("first, second = Agent('a'), Agent('b')")
    with pytest.raises(plait.InvalidSetting, match="after a colon: first, second"):
        load_app(f"{path}{name}")
    assert load_app(f"{path}:second").main.name == "second"


def test_a_file_that_adopts_its_agent_is_not_adopted_again(file_of):
    path = file_of("from plait.adapters import adopt\nagent = Agent('a')\ngraph = adopt(agent)")
    app = load_app(str(path))
    assert app.graphs == [app.module.graph]


def test_a_file_whose_agent_is_refused_says_why(file_of):
    path = file_of("import agents\nagent = Agent('a', tools=[agents.LocalShellTool(print)])")
    with pytest.raises(plait.InvalidGraph, match="LocalShellTool"):
        load_app(f"{path}:agent")
