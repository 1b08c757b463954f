"""Ways round a guardrail or an approval, and an agent's rarer paths."""

import pytest

from plait import NOT_DONE, Chunk, InvalidGraph, Passage, Runtime
from plait.agents import (
    Approval,
    Refuse,
    ScriptedModel,
    agent,
    as_tool,
    ask_user,
    search_tool,
    tool,
)
from plait.testing import sandbox
from tests.agents.test_mcp import Bank

CARD = "4242424242424242"


def hide_cards(message):
    return message["content"].replace(CARD, "[card]")


def told(state):
    return [each["content"] for each in state.messages if each["role"] == "tool"]


async def finished(graph, input=None, **options):
    async with sandbox(graph, **options) as rt:
        return await (await rt.start(graph, input or {"prompt": f"Mine is {CARD}."})).result(30)


@pytest.mark.parametrize("nested", [False, True])
async def test_the_question_of_an_agent_without_handoffs_can_be_answered(nested):
    script = [("ask_user", {"question": "Which?"}), lambda asked: asked.messages[-1]["content"]]
    graph = agent("clerk", ScriptedModel(script), tools=[ask_user])
    if nested:
        model = ScriptedModel([("clerk", {"prompt": "Ask."}), script[1]])
        graph = agent("desk", model, tools=[as_tool(graph, description="Asks.")])
    async with sandbox(graph) as rt:
        run = await rt.start(graph, {"prompt": "Refund it."})
        await run.settled()
        await run.signal("question", "A-7")
        assert (await run.result()).answer == "A-7"


def test_a_misspelt_limit_is_refused_beside_ask_user():
    graph = agent("clerk", ScriptedModel([]), tools=[ask_user])
    graph.limit("thinc", concurrency=1)
    with pytest.raises(InvalidGraph, match="thinc"):
        Runtime(graph)


@pytest.mark.parametrize(
    ("edit", "verdict", "paid"), [(50, None, [50]), (5000, True, [5000]), (5000, False, [])]
)
async def test_an_edit_is_no_way_round_the_roles_of_an_approval(edit, verdict, paid):
    effects = []

    @tool(approval=Approval(allow=lambda amount: "board" if amount > 100 else "finance"))
    def refund(amount: int):
        effects.append(amount)

    graph = agent("clerk", ScriptedModel([("refund", {"amount": 4}), "Done."]), tools=[refund])
    async with sandbox(graph) as rt:
        run = await rt.start(graph, {"prompt": "Refund it."})
        await run.settled()
        edited = {"approve": True, "arguments": {"amount": edit}}
        await run.signal("approval", edited, roles=["finance"])
        if verdict is not None:
            [wait] = (await run.settled()).waits
            assert (wait.question["arguments"], [*wait.allow]) == ({"amount": edit}, ["board"])
            assert not effects
            await run.signal("approval", verdict, step=wait.step, roles=["board"])
        [said] = told(await run.result())
    assert effects == paid
    assert ("changed the arguments" if paid else "rejected") in said


async def test_an_agents_own_guardrail_sees_what_was_said_before_the_handoff():
    model, seen = ScriptedModel([None, ("look", {}), "Sold."]), []
    look = tool(lambda: "Found.", name="look", read_only=True)
    guards = [lambda message: seen.append(message["content"]), hide_cards]
    sales = agent("sales", model, tools=[look], before_model=guards)
    await finished(agent("triage", ScriptedModel([("transfer_to_sales", {})]), handoffs=[sales]))
    assert [each.messages[0]["content"] for each in model.requests] == ["Mine is [card]."] * 2
    assert len(seen) == len(set(seen)) == 3


async def test_input_passes_the_guardrails_before_it_is_summarised():
    model = ScriptedModel(lambda _: "Fine.")
    graph = agent("desk", model, before_model=hide_cards, max_messages=4, summarize=True)
    turn = [{"role": "user", "content": CARD}, {"role": "assistant", "content": "Noted."}]
    await finished(graph, {"messages": turn * 4, "prompt": "Well?"})
    summary, _ = model.requests
    assert "[card]" in summary.messages[0]["content"]
    assert CARD not in repr(model.requests)


async def test_a_change_that_a_guardrail_makes_in_place_counts():
    def in_place(message):
        message["content"] = hide_cards(message)

    graph = agent("desk", ScriptedModel([CARD]), before_model=in_place, after_model=in_place)
    said = [each["content"] for each in (await finished(graph)).messages]
    assert said == ["Mine is [card].", "[card]"]


@pytest.mark.parametrize("guarded", [False, True])
async def test_sub_agents_stream_nothing_past_their_parents_guardrail(guarded):
    graph = agent("inner", ScriptedModel([CARD]))
    for name, guards in ("middle", []), ("outer", [hide_cards] * guarded):
        model = ScriptedModel([(graph.name, {"prompt": "Look."}), "Done."])
        graph = agent(name, model, tools=[as_tool(graph, description="Looks.")], after_model=guards)
    async with sandbox(graph) as rt:
        run = await rt.start(graph, {"prompt": "Hi."})
        streamed = repr([each async for each in run.follow() if isinstance(each, Chunk)])
    assert "Done." in streamed
    assert (CARD in streamed) != guarded


@pytest.mark.parametrize("side", ["before_model", "after_model"])
@pytest.mark.parametrize("change", [{"content": ""}, {"content": 5}, {"tool_calls": [{}]}])
async def test_a_guardrail_that_returns_no_fit_message_is_named(side, change):
    def mangle(message):
        return message | change

    graph = agent("desk", ScriptedModel(["Hello."]), **{side: mangle})
    async with sandbox(graph) as rt:
        seen = await (await rt.start(graph, {"prompt": "Hi."})).settled()
    assert "the guardrail 'mangle'" in seen.error


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"before_model": lambda: None}, "function of .message."),
        ({"after_model": Refuse}, "function of .message."),
        ({"after_model": ScriptedModel([])}, "function of .message."),
        ({"model": ScriptedModel}, "not its class"),
        ({"handoffs": ["a.b"]}, "cannot hand off"),
    ],
)
def test_a_mistaken_option_is_refused(options, why):
    with pytest.raises(InvalidGraph, match=why):
        agent("desk", **{"model": ScriptedModel([])} | options)


async def awaited(amount, ctx):
    return f"Paid {amount}."


@pytest.mark.parametrize(
    "stand_in",
    [
        lambda amount: f"Paid {amount}.",
        lambda **arguments: f"Paid {arguments['amount']}.",
        awaited,
        lambda: "Paid 4.",
        lambda: {"result": "Paid 4."},
        lambda state, ctx: {"result": f"Paid {state.call['arguments']['amount']}."},
    ],
)
async def test_a_stand_in_gives_a_tool_its_result(stand_in):
    def refund(amount: int):
        raise AssertionError("the real bank")

    graph = agent("desk", ScriptedModel([("refund", {"amount": 4}), "Done."]), tools=[refund])
    assert told(await finished(graph, replace={"refund": stand_in})) == ["Paid 4."]


async def test_stand_ins_for_a_sub_agent_a_search_and_a_reconcile():
    class Library:
        def retrieve(self, query):
            raise AssertionError("the real library")

    @tool(reconcile=lambda: NOT_DONE, grace=0.01)
    def refund():
        raise ConnectionError("no reply")

    billing = as_tool(agent("billing", ScriptedModel([])), description="Bills.")
    calls = [("billing", {"prompt": "Bill"}), ("search", {"query": "q"}), ("refund", {})]
    tools = [billing, search_tool(Library()), refund]
    graph = agent("desk", ScriptedModel([calls, "Done."]), tools=tools, before_model=hide_cards)
    stand_ins = {
        "billing": lambda prompt: f"{prompt}ed {CARD}.",
        "search": lambda: {"passages": [Passage("Be kind.", "rules")]},
        "refund.reconcile": lambda: "Found.",
    }
    state = await finished(graph, replace=stand_ins, auto_skip=True)
    assert told(state) == ["Billed [card].", "[rules]\nBe kind.", "Found."]


async def test_an_approved_call_reaches_its_own_server_after_a_deploy_reorders_them(tmp_path):
    eu, us, log = Bank(tmp_path / "eu"), Bank(tmp_path / "us"), f"sqlite:///{tmp_path}/log.db"
    model = ScriptedModel([("eu_pay", {"amount": 4}), "Done."])
    with eu.tools(prefix="eu_", approval=True) as a, us.tools(prefix="us_", approval=True) as b:
        async with Runtime(old := agent("desk", model, tools=[a, b]), log=log) as runtime:
            await (await runtime.start(old, {"prompt": "Pay."}, id="r")).settled()
        async with Runtime(agent("desk", model, tools=[b, a]), log=log) as runtime:
            await runtime.run("r").signal("approval", True)
            await runtime.run("r").result(30)
    assert (len(eu.notes("call")), len(us.notes("call"))) == (1, 0)
