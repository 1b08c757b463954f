"""What an agent chooses for each run, what its tools do to the state, and what a turn costs."""

from typing import Annotated

import pytest

from plait import Fail, InvalidGraph, append
from plait.agents import Conversation, ScriptedModel, agent, tool
from plait.testing import sandbox
from tests.support.agents import Shop, asks, repeat, told
from tests.support.graphs import PATIENCE, serve, settle

GO = {"prompt": "go"}
PAY = ("refund", {"amount": 40})


class Desk(Conversation):
    notes: Annotated[list[str], append] = []  # noqa: RUF012


async def test_each_tenant_has_its_model_prompt_and_tools(backend):
    shop = Shop()
    models = {name: ScriptedModel([PAY, repeat], name=name) for name in ("acme", "bolt")}

    async def offer(state, ctx):
        return ["refund"] if ctx.tenant == "acme" else []

    options = {"system": lambda state, ctx: ctx.tenant, "tools": [shop.refund()], "offer": offer}
    graph = agent("desk", lambda state, ctx: models[ctx.tenant], **options)
    async with serve(backend, graph) as runtime:
        runs = [await runtime.start(graph, GO, tenant=name) for name in models]
        acme, bolt = [(await run.result(PATIENCE)).answer for run in runs]
    assert (acme, shop.paid) == ("paid 40", [40])
    assert "There is no tool 'refund'" in bolt
    assert [(m.requests[0].system, len(m.requests[0].tools)) for m in models.values()] == [
        ("acme", 1),
        ("bolt", 0),
    ]


async def test_a_tool_cannot_be_offered_with_options_that_it_was_not_declared_with():
    refund = Shop().refund()
    offer = lambda: [refund.using(approval=True)]  # noqa: E731
    async with sandbox(
        graph := agent("a", ScriptedModel([PAY]), tools=[refund], offer=offer)
    ) as runtime:
        _, snapshot = await settle(runtime, graph, GO)
    assert "other options" in snapshot.error


async def test_a_tools_change_is_kept_only_with_its_result(backend):
    def note(text: str, ctx):
        ctx.update({"notes": [text]})
        if text == "bad":
            raise Fail("no")
        return ctx.state.notes

    calls = [("note", {"text": text}) for text in ("a", "bad", "b")]
    model = ScriptedModel([calls, ("note", {"text": "c"}), "ok"])
    async with serve(backend, graph := agent("a", model, tools=[note], state=Desk)) as runtime:
        state = await (await runtime.start(graph, GO)).result(PATIENCE)
    assert state.notes == ["a", "b", "c"]
    assert told(state.messages)[2:] == ['["b"]', '["a","b","c"]']


async def test_a_queued_message_leaves_the_approval_open(backend):
    shop, model = Shop(), ScriptedModel([PAY, repeat])
    graph = agent("a", model, tools=[shop.refund(approval=True)], chat=True, on_message="queue")
    async with serve(backend, graph) as runtime:
        run, before = await settle(runtime, graph, GO)
        await run.signal("message", "any news?")
        assert (await run.settled(PATIENCE)).waits == before.waits
        await run.signal("approval", True)
        await asks(run, "message", "any news?")
    assert shop.paid == [40]


async def test_files_reach_the_model_from_the_input_a_message_and_a_tool(backend):
    @tool(read_only=True)
    async def draw(ctx):
        return {"chart": await ctx.save(b"3", name="3.txt")}

    model = ScriptedModel([("draw", {}), "one", "two"])
    async with serve(backend, graph := agent("a", model, tools=[draw], chat=True)) as runtime:
        first, second = [await runtime.save(n, name="note.txt") for n in (b"1", b"2")]
        run, _ = await settle(runtime, graph, {"files": [first]})
        await run.signal("message", {"text": "and this", "files": [second]})
        await asks(run, "message", "two")
    assert [*model.requests[-1].contents.values()] == [b"1", b"3", b"2"]


async def test_a_turn_is_two_steps_and_six_events():
    async def run_with(turns):
        look = tool(lambda: "seen", name="look")
        graph = agent("a", ScriptedModel([("look", {})] * turns + ["ok"]), tools=[look])
        async with sandbox(graph) as runtime:
            return (await settle(runtime, graph, GO))[1]

    short, long = await run_with(1), await run_with(2)
    assert (long.seq - short.seq, long.path[:5]) == (6, ["think", "look", "think", "look", "think"])


@pytest.mark.parametrize(
    ("option", "why"),
    [
        ({"offer": ["refund"]}, "offer= must be a function"),
        ({"system": lambda a, b, c: ""}, "system= takes the wrong arguments"),
        ({"system": 5}, "system= takes text"),
        ({"before_model": ["no"]}, "must be a function"),
        ({"on_message": "drop"}, "on_message is"),
        ({"when_failed": "end_turn"}, "Only a chat"),
        ({"max_characters": 5}, "1,000 or more"),
    ],
)
def test_a_mistaken_option_is_refused(option, why):
    with pytest.raises(InvalidGraph, match=why):
        agent("a", ScriptedModel(["ok"]), **option)
