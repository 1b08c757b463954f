"""Signals that are kept until a step takes them."""

import asyncio

import pytest
from pydantic import BaseModel, field_validator

from plait import END, START, Client, Graph, InvalidValue, NotWaiting
from tests.support.graphs import PATIENCE, State, logged, note, serve, settle
from tests.support.waiting import until


def chat() -> Graph:
    graph = Graph("chat", State)
    graph.wait("inbox", into="notes", mailbox=True)
    graph.edge(START, "inbox")
    graph.edge("inbox", END, when=lambda s: s.notes[-1] == "bye")
    graph.edge("inbox", "inbox")
    return graph


async def test_early_signals_are_taken_in_order_once_each_and_the_rest_listed(backend):
    graph = chat()
    async with Client(**backend.settings) as client:
        run = await client.start(graph)
        for text in ("a", "b", "a", "bye", "late"):
            await run.signal("inbox", [text], id=text)
    async with serve(backend, graph) as runtime:
        run = runtime.run(run.id)
        assert (await run.result(PATIENCE)).notes == ["a", "b", "bye"]
        assert [(m.name, m.value) for m in (await run.snapshot()).unread] == [("inbox", ["late"])]
        with pytest.raises(NotWaiting, match="ended"):
            await run.signal("inbox", ["later"])


async def test_a_webhook_delivered_twice_at_once_makes_one_run_and_one_signal(backend):
    graph = chat()
    async with serve(backend, graph) as runtime, Client(**backend.settings) as other:
        hook = {"id": "c", "signal": ("inbox", ["hi"]), "signal_id": "m1"}
        run, _ = await asyncio.gather(runtime.start(graph, **hook), other.start("chat", **hook))
        await other.start("chat", id="c", signal=("inbox", ["bye"]))
        assert (await run.result(PATIENCE)).notes == ["hi", "bye"]
        await other.start("chat", **hook)
        assert len(await runtime.runs()) == 1


@pytest.mark.parametrize("signal", [("inbox", 3), "inbox", ("inbox",), ("inbox", ["a"], "1")])
async def test_a_bad_first_signal_starts_nothing(backend, signal):
    async with Client(**backend.settings) as client:
        with pytest.raises(InvalidValue):
            await client.start(chat(), signal=signal)
        assert await client.runs() == []


async def test_the_states_validators_see_a_first_signal(backend):
    class Polite(BaseModel):
        text: str = ""

        @field_validator("text")
        @classmethod
        def no_shouting(cls, text: str) -> str:
            assert not text.isupper(), "no shouting"
            return text

    graph = Graph("polite", Polite)
    graph.chain(START, graph.wait("inbox", into="text", mailbox=True), END)
    async with Client(**backend.settings) as client:
        with pytest.raises(InvalidValue, match="no shouting"):
            await client.start(graph, id="c", signal=("inbox", "HEY"))
        assert await client.runs() == []
        await client.start(graph, id="c")
        with pytest.raises(InvalidValue, match="no shouting"):
            await client.start(graph, id="c", signal=("inbox", "HEY"))


async def test_a_drain_takes_everything_and_never_waits(backend):
    graph = Graph("drain", State)
    graph.drain("inbox", into="notes")
    graph.drain("rest", mailbox="inbox")
    graph.chain(START, "inbox", note(graph, "between"), graph.wait("go"), "rest", END)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        for text in "abc":
            await run.signal("inbox", [text])
        await run.signal("go")
        assert (await run.result(PATIENCE)).notes == ["between", "a", "b", "c"]
        assert (await run.snapshot()).unread == []


async def test_strands_that_share_a_mailbox_take_one_signal_each(backend):
    graph = Graph("shared", State)
    graph.wait("inbox", into="notes", mailbox=True)
    graph.map(START, over=lambda: [1, 2, 3], to="inbox", join=END)
    graph.edge("inbox", END)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.pause()
        await asyncio.gather(*(run.signal("inbox", [text]) for text in "abc"))
        assert len((await run.snapshot()).unread) == 3
        await run.resume()
        assert sorted((await run.result(PATIENCE)).notes) == ["a", "b", "c"]


async def test_an_empty_mailbox_times_out(backend):
    graph = Graph("idle", State)
    graph.wait("inbox", into="notes", mailbox=True, timeout=0.01, on_timeout=note(graph, "idle"))
    graph.chain(START, "inbox", END)
    graph.edge("idle", END)
    async with serve(backend, graph) as runtime:
        assert (await (await runtime.start(graph)).result(PATIENCE)).notes == ["idle"]


async def test_never_mind_is_read_before_the_tool_starts(backend):
    graph, paid = Graph("agent", State), []
    thinking, release = asyncio.Event(), asyncio.Event()

    @graph.model
    async def think():
        thinking.set()
        await release.wait()

    pay = graph.tool(lambda: paid.append(1), name="pay", yields_to="inbox", on_yield="inbox")
    graph.chain(START, graph.drain("inbox", into="notes"), think)
    graph.edge(think, END, when=lambda s: "never mind" in s.notes)
    graph.chain(think, pay, END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await until(thinking.is_set)
        await run.signal("inbox", ["never mind"])
        release.set()
        assert (await run.settled(PATIENCE)).path == ["inbox", "think", "inbox", "think"]
        assert not paid
        assert "pay" not in [event.node for event in await logged(run, "claim")]
        assert (await settle(runtime, graph))[1].path == ["inbox", "think", "pay"]
