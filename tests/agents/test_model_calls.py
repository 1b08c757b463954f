"""What a model saw is on record."""

from typing import Annotated

import pytest
from pydantic import BaseModel

from plait import END, START, Context, Fail, Graph, RunFailed, append
from plait.agents import Price, ScriptedModel, agent, model, model_calls, tool
from tests.agents import fake_provider
from tests.agents.fake_provider import Answer
from tests.support.graphs import PATIENCE, serve

embedded = pytest.mark.parametrize("backend", ["embedded"], indirect=True)


class Claim(BaseModel):
    amount: int


class Ticket(BaseModel):
    notes: Annotated[list[str], append] = []
    claim: Claim | None = None


async def test_a_hand_written_step_is_retried_and_every_attempt_is_on_record(backend):
    key, says = "fake-key-for-tests", fake_provider.anthropic('{"amount": 120}')
    with fake_provider.serve() as server:
        busy = Answer({"error": {"message": f"Slow down, {key}"}}, 429, {"retry-after-ms": "5"})
        server.will(busy, says[:-2], says)
        reader = model(f"anthropic:m@{server.url}", api_key=key, price=Price(1e6, 1e6), top_k=3)
        graph = Graph("triage", Ticket)

        @graph.model(attempts=3, backoff=0.001)
        async def read(state: Ticket, ctx: Context):
            reply = await reader(ctx, [*state.notes, "How much?"], system="Read.", output=Claim)
            return {"claim": reply.output, "notes": ["read"]}

        graph.chain(START, read, END)
        async with serve(backend, graph) as runtime:
            run = await runtime.start(graph, {"notes": ["Refund 120."]})
            assert (await run.result(PATIENCE)).claim == Claim(amount=120)
            calls, usage = await model_calls(run), (await run.snapshot()).usage
            assert not any(key.encode() in event.payload_bytes for event in await run.events())
    assert [(call.attempt, call.cost) for call in calls] == [(1, 0), (2, 15), (3, 19)]
    assert usage["cost"] == 34
    limited, cut, whole = calls
    assert "Slow down" in limited.error
    assert "stream ended" in cut.error
    assert (whole.error, whole.node, whole.usage.output_tokens) == (None, "read", 5)
    assert limited.request == cut.request == whole.request
    assert [each["content"] for each in whole.request.messages] == ["Refund 120.", "How much?"]
    assert (whole.request.system, whole.request.output) == ("Read.", Claim.model_json_schema())
    assert whole.request.settings == {"top_k": 3, "max_tokens": 8192}


@embedded
async def test_calls_of_branches_fallbacks_and_retried_runs_are_rebuilt(backend):
    answers = [Fail("no"), "yes", "yes"]
    spare = ScriptedModel(lambda _: answers.pop(0), name="spare")
    first = ScriptedModel([Fail("down")], name="first", fallbacks=[spare])
    graph = Graph("branches", Ticket)

    @graph.compute
    def note(state: Ticket, ctx: Context):
        return {"notes": [ctx.item]}

    @graph.model
    async def ask(state: Ticket, ctx: Context):
        await first(ctx, state.notes)

    @graph.compute
    def done(state: Ticket):
        return None

    graph.map(START, over=lambda _: ["a", "b"], to=note, join=done, concurrency=1)
    graph.chain(note, ask, done, END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, {"notes": ["shared"]})
        with pytest.raises(RunFailed):
            await run.result(PATIENCE)
        await run.retry()
        await run.result(PATIENCE)
        calls = await model_calls(run)
    assert [call.request for call in calls[::2]] == first.requests
    assert [call.request for call in calls[1::2]] == spare.requests
    assert [call.error for call in calls[1::2]] == ["Fail: no", None, None]


async def converse(backend, turns, **options):
    @tool(read_only=True)
    async def read(page: int) -> str:
        return f"page {page} " * 500

    def script(_):
        turn = len(scripted.requests)
        return "Done." if turn > turns else ("read", {"page": 100 + turn})

    scripted = ScriptedModel(script)
    graph = agent(f"reader{turns}", scripted, tools=[read], system="Read.", max_turns=99, **options)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, {"prompt": "go"})
        await run.result(PATIENCE)
        assert [call.request for call in await model_calls(run)] == scripted.requests
        assert len(scripted.requests) == turns + 1
        return sum(len(event.payload_bytes) for event in await run.events())


@embedded
async def test_storage_is_linear_in_the_conversation(backend):
    short, long = await converse(backend, 6), await converse(backend, 24)
    assert long < 4.5 * short  # whole requests would make it about twelve times


@embedded
async def test_requests_are_exact_after_the_history_was_trimmed(backend):
    await converse(backend, 8, max_messages=6)
