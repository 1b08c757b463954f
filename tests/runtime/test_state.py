"""State from input to result, and the log that it folds from."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel, Field, field_validator

from plait import END, START, Client, Graph, InvalidValue, Replace, add, append, merge
from plait.machine.fold import fold
from tests.support.chains import check_chain
from tests.support.graphs import State, results, serve, settle, single


class Line(BaseModel):
    at: datetime
    raw: bytes
    tags: set[str]
    by_number: dict[int, tuple[int, str]]


class AsModel(BaseModel):
    total: Annotated[Decimal, add]
    lines: Annotated[list[Line], append] = []


class AsDict(TypedDict):
    total: Annotated[Decimal, add]
    lines: Annotated[list[Line], append]


@dataclass
class AsData:
    total: Annotated[Decimal, add]
    lines: Annotated[list[Line], append] = field(default_factory=list)


LINE = Line(at=datetime(2030, 1, 2, tzinfo=UTC), raw=b"\xff\0", tags={"a"}, by_number={1: (2, "x")})


@pytest.mark.parametrize("cls", [AsModel, AsDict, AsData])
async def test_values_keep_their_types_from_input_to_result(backend, cls):
    graph, seen = Graph("typed", cls), []
    graph.compute(lambda: {"total": Decimal("0.2"), "lines": [LINE]}, name="write")
    graph.compute(lambda state: seen.append(state), name="read")
    graph.chain(START, "write", graph.wait("ask", into="lines"), "read", END)
    async with serve(backend, graph) as runtime, Client(**backend.settings) as client:
        run, _ = await settle(runtime, graph, cls(total=Decimal("0.1"), lines=[]))
        await client.run(run.id).signal("ask", [LINE])
        assert [await run.result(30)] == seen == [cls(total=Decimal("0.3"), lines=[LINE, LINE])]


async def test_the_log_is_a_chain_that_folds_to_the_live_state(backend):
    class Mixed(State):
        facts: Annotated[dict[str, dict], merge] = Field(default_factory=lambda: {"a": {"x": 1}})

    def meddle(state):
        state.notes.append("in place")
        state.facts.clear()
        return {"count": 2, "facts": {"a": {"y": 2}, "b": {}}}

    graph = Graph("mixed", Mixed)
    graph.compute(lambda: {"notes": Replace(["new"])}, name="reset")
    graph.chain(START, "reset", graph.compute(meddle), END)
    async with serve(backend, graph) as runtime:
        run, live = await settle(runtime, graph, {"notes": ["old"]})
        events = await run.events()
        assert (await run.snapshot(at=1)).state["facts"] == {"a": {"x": 1}}
    check_chain(events)
    assert live.state == fold(run.id, events).state
    assert (live.state["notes"], live.state["facts"]) == (["new"], {"a": {"y": 2}, "b": {}})


async def test_a_patch_that_breaks_the_reduced_state_is_never_logged(backend):
    class Capped(BaseModel):
        spent: Annotated[int, add, Field(le=10)] = 8

    graph = Graph("capped", Capped)
    graph.chain(START, graph.compute(lambda: {"spent": 3}, name="spend"), END)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        assert not any("patch" in event.payload for event in await run.events())
    assert (snapshot.status, snapshot.state) == ("failed", {"spent": 8})


async def test_an_oversized_value_fails_once_and_names_the_limit(backend):
    graph, _ = single(lambda: {"text": "x" * 2000}, "model")
    async with serve(backend, graph, max_value=1000) as runtime:
        with pytest.raises(InvalidValue, match="limit of 1,000 bytes"):
            await runtime.start(graph, {"text": "x" * 2000})
        assert await runtime.runs() == []
        run, snapshot = await settle(runtime, graph)
        assert "limit of 1,000 bytes" in snapshot.error and await results(run) == ["invalid"]


async def test_storage_grows_with_new_content_only(backend):
    graph = Graph("chat", State)
    graph.edge(START, graph.model(lambda: {"notes": ["x" * 5000]}, name="say"))
    graph.edge("say", "say", when=lambda s: len(s.notes) < 12)
    graph.edge("say", END)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        size = sum(len(e.envelope_bytes) + len(e.payload_bytes) for e in await run.events())
    assert len(snapshot.state["notes"]) == 12 and size < 12 * 5000 * 1.5


class Picky(BaseModel):
    text: str = ""

    @field_validator("text")
    @classmethod
    def known(cls, text):
        return {"": "", "good": "good"}[text]  # not the ValueError that pydantic expects


async def test_validators_refuse_at_once_with_the_code_and_later_without(backend):
    graph = Graph("picky", Picky)
    graph.chain(START, graph.wait("ask", into="text"), END)
    async with serve(backend, graph) as runtime, Client(**backend.settings) as client:
        with pytest.raises(InvalidValue, match="text"):
            await runtime.start(graph, {"text": "bad"})
        run, _ = await settle(runtime, graph)
        with pytest.raises(InvalidValue, match="text"):
            await run.signal("ask", "bad")
        await client.run(run.id).signal("ask", "bad")
        blind = await client.start("picky", {"text": "bad"})
        assert "does not fit its schema" in (await blind.settled(30)).error
        assert "text" in (await run.settled(30)).waits[0].problem
