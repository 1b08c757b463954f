"""Waits that each take the signal with their own key."""

import asyncio
import uuid
from dataclasses import replace
from typing import Annotated

import pytest
from pydantic import BaseModel, field_validator

from plait import (
    END,
    START,
    Client,
    File,
    Graph,
    InvalidGraph,
    InvalidValue,
    NotAllowed,
    NotWaiting,
    Runtime,
    UnknownFile,
    append,
)
from plait.admin import Admin
from plait.machine.rows import read_row
from plait.store import commit, keyed, store
from tests.support.graphs import PATIENCE, reaches, serve, settle
from tests.support.tables import Table


class Batch(BaseModel):
    docs: list[str] = ["a"]
    texts: Annotated[list[str], append] = []

    @field_validator("texts")
    @classmethod
    def legible(cls, texts):
        if "smudge" in texts:
            raise ValueError("it is illegible")
        return texts


def scanning(name="scan", wait="ocr", version="1", at_once=None, **options) -> Graph:
    graph = Graph(name, Batch, version=version)
    graph.wait(wait, into="texts", item=True, **{"key": lambda s, doc: doc, **options})
    graph.map(START, over=lambda s: s.docs, to=wait, join=END, concurrency=at_once)
    graph.edge(wait, END)
    return graph


def above(child: Graph, name: str) -> Graph:
    """A child for each document."""
    graph = Graph(name, Batch)
    graph.child(
        "each", child, input=lambda s, doc: {"docs": [doc]}, output=lambda s: {"texts": s.texts}
    )
    graph.map(START, over=lambda s: s.docs, to="each", join=END)
    graph.edge("each", END)
    return graph


def asking() -> Graph:
    graph = Graph("scan", Batch)

    @graph.flow
    async def read(state, ctx):
        texts = (ctx.ask("ocr", answer=str, key=doc) for doc in state.docs)
        return {"texts": await asyncio.gather(*texts)}

    graph.chain(START, read, END)
    return graph


def polling(**options) -> Graph:
    graph = Graph("poll", Batch)
    graph.wait("ocr", into="texts", item=True, key="job", **options)
    graph.edge(START, "ocr")
    graph.edge("ocr", END, when=lambda s: "done" in s.texts)
    graph.edge("ocr", "ocr")
    return graph


KINDS = {
    "map": scanning,
    "flow": asking,
    "grandchild": lambda: above(above(scanning(), "middle"), "top"),
    "child's flow": lambda: above(asking(), "top"),
}


@pytest.mark.parametrize("kind", KINDS)
async def test_signals_come_early_twice_and_out_of_order(backend, kind):
    graph, docs = KINDS[kind](), [f"d{n:02}" for n in range(50)]
    early, late = 15, 35

    async def send(run, some):
        twice = [*reversed(some)] * 2
        await asyncio.gather(*(run.signal("ocr", doc.upper(), key=doc) for doc in twice))

    async with Client(**backend.settings) as client:
        run = await client.start(graph, {"docs": docs})
        await send(run, docs[:early])
        assert sorted(each.key for each in (await run.snapshot()).unread) == docs[:early]
        async with serve(backend, graph) as runtime:
            await send(run, docs[early:late])  # while the waits open
            assert sorted(w.key for w in (await run.settled(PATIENCE)).waits) == docs[late:]
            await send(run, docs)
            assert (await runtime.run(run.id).result(PATIENCE)).texts == [d.upper() for d in docs]
        await send(run, docs[:1] + docs[-1:])
        assert not (await run.snapshot()).unread
        assert not await index(backend)
        with pytest.raises(NotWaiting, match="ended"):
            await run.signal("ocr", "other", key="d00")


async def test_a_repeat_is_not_spent_on_the_next_wait_for_its_key(backend):
    graph = polling()
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        for id in (None, None, "1", "1", "2"):
            await run.signal("ocr", "pending", key="job", id=id)
            await run.settled(PATIENCE)
        await run.signal("ocr", "done", key="job")
        assert (await run.result(PATIENCE)).texts == ["pending"] * 3 + ["done"]


async def test_early_signals_that_do_not_fit_are_left_out_and_the_wait_says_why(backend):
    graph = scanning(allow="scanner")
    async with Client(**backend.settings) as client:
        run = await client.start(graph, {"docs": ["a", "b", "c"]})
        with pytest.raises(InvalidValue):
            await run.signal("ocr", 7, key="a", roles="scanner")
        for key, text in ("a", "smudge"), ("b", "smudge"), ("b", "B"), ("b", "spare"):
            await run.signal("ocr", text, key=key, roles="scanner")
        await run.signal("ocr", "C", key="c")
    async with serve(backend, graph) as runtime:
        run = runtime.run(run.id)
        snapshot = await run.settled(PATIENCE)
        problems = {wait.key: wait.problem for wait in snapshot.waits}
        assert problems.keys() == {"a", "c"}
        assert "illegible" in problems["a"]
        assert "without the role scanner" in problems["c"]
        assert [(each.key, each.value) for each in snapshot.unread] == [("b", "spare")]
        with pytest.raises(NotAllowed):
            await run.signal("ocr", "forged", key="c")
        for key in "ac":
            await run.signal("ocr", key.upper(), key=key, roles="scanner")
        assert (await run.result(PATIENCE)).texts == ["A", "B", "C"]


async def test_a_signal_that_comes_while_another_is_checked_follows_it(backend):
    graph = scanning()
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
    async with Client(**backend.settings) as client:
        for text in ("smudge", "A"):
            await client.run(run.id).signal("ocr", text, key="a")
    async with serve(backend, graph) as runtime:
        assert (await runtime.run(run.id).result(PATIENCE)).texts == ["A"]


async def test_a_signal_after_the_deadline_is_kept_for_the_next_wait(backend):
    graph = Graph("late", Batch)
    graph.wait(
        "ocr",
        into="texts",
        item=True,
        key="a",
        timeout=lambda s: 0 if s.docs else None,
        on_timeout="nag",
    )
    graph.wait("nag", into="docs")
    graph.chain(START, "ocr", END)
    graph.edge("nag", "ocr")
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await reaches(run, lambda s: [wait.name for wait in s.waits] == ["nag"])
        await run.signal("ocr", "A", key="a")
        await run.signal("nag", [])
        assert (await run.result(PATIENCE)).texts == ["A"]


async def test_a_signal_to_one_child_stays_out_of_its_siblings(backend):
    graph = above(scanning(key="same"), "top")
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph, {"docs": ["a", "b"]})
        first, second = (
            f"{run.id}::{s.partition('::')[0]}" for s in sorted(w.step for w in snapshot.waits)
        )
        await runtime.run(second).pause()
        for text in ("B", "spare"):
            await runtime.run(second).signal("ocr", text, key="same")
        assert [wait.key for wait in (await runtime.run(first).snapshot()).waits] == ["same"]
        await runtime.run(second).resume()
        await run.signal("ocr", "A", key="same")
        assert (await run.result(PATIENCE)).texts == ["A", "B"]


async def test_an_early_signal_brings_a_file_that_the_log_has(backend):
    graph = Graph("scan", Batch)

    @graph.flow
    async def read(state, ctx):
        scan = await ctx.ask("ocr", answer=File, key="a")
        return {"texts": [await ctx.call(lambda: ctx.read(scan).decode(), name="look")]}

    graph.chain(START, read, END)
    async with Client(**backend.settings) as client:
        run, scan = await client.start(graph), await client.save(b"A")
        with pytest.raises(UnknownFile):
            await run.signal("ocr", replace(scan, id="plait-file-" + "0" * 32), key="a")
        await run.signal("ocr", scan, key="a")
    async with serve(backend, graph) as runtime:
        assert (await runtime.run(run.id).result(PATIENCE)).texts == ["A"]


async def test_a_key_is_honoured_or_refused(backend):
    id = uuid.uuid4()
    graph = scanning(key=lambda s, doc: {"a": 7, "b": id, "c": None}[doc])
    plain, flow = scanning("plain", key=None), asking()
    async with serve(backend, graph, plain) as runtime:
        run, snapshot = await settle(runtime, graph, {"docs": ["a", "b"]})
        assert {wait.key for wait in snapshot.waits} == {"7", str(id)}
        for options, error, why in [
            ({}, InvalidValue, "has a key"),
            ({"key": "7", "step": "1"}, InvalidValue, "not both"),
            ({"key": ""}, InvalidValue, "A key must be text"),
        ]:
            with pytest.raises(error, match=why):
                await run.signal("ocr", "A", **options)
        with pytest.raises(NotWaiting, match="Its keyed waits: 'ocr'"):
            await run.signal("orc", "A", key=7)
        await run.signal("ocr", "A", key=7)
        await run.signal("ocr", "B", step=next(w.step for w in snapshot.waits if w.key != "7"))
        assert (await run.result(PATIENCE)).texts == ["A", "B"]
        assert "A key must be text" in (await settle(runtime, graph, {"docs": ["c"]}))[1].error
        with pytest.raises(InvalidValue, match="has no key"):
            await (await settle(runtime, plain))[0].signal("ocr", "A", key="a")
    async with serve(backend, flow) as runtime:
        with pytest.raises(InvalidValue, match="has a key"):
            await (await settle(runtime, flow))[0].signal("ocr", "A")


@pytest.mark.parametrize("options", [{"mailbox": True}, {"key": ["a"]}, {"key": lambda a, b, c: 1}])
def test_a_mistaken_key_is_refused_when_it_is_declared(options):
    with pytest.raises(InvalidGraph, match="key"):
        scanning(**options)


async def test_kept_signals_and_open_waits_go_with_a_fork_a_migration_and_a_handover(
    backend, tmp_path
):
    graph, newer = scanning(at_once=1), scanning(wait="read", version="2", at_once=1)
    there = f"sqlite:///{tmp_path / 'there.db'}"
    async with serve(backend, graph, newer) as runtime:
        run, _ = await settle(runtime, graph, {"docs": ["a", "b"]})
        await run.signal("ocr", "B", key="b")
        fork = await run.fork(at=(await run.snapshot()).seq)
        await fork.signal("ocr", "forked", key="a")
        assert (await fork.result(PATIENCE)).texts == ["forked", "B"]
        await run.migrate(newer, rename={"ocr": "read"})
        await Admin(runtime).hand_over(
            run.id, to=there, namespace="default", file=tmp_path / "run.jsonl"
        )
    async with Runtime(newer, log=there) as runtime:
        await Admin(runtime).import_run(tmp_path / "run.jsonl")
        await runtime.run(run.id).signal("read", "A", key="a")
        assert (await runtime.run(run.id).result(PATIENCE)).texts == ["A", "B"]


async def test_a_key_is_only_in_payloads_and_an_erasure_takes_it(backend):
    graph = scanning()
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph, {"docs": ["ann@example.com"]})
        await run.signal("ocr", "B", key="bob@example.com")
        assert not any(b"example" in event.envelope_bytes for event in await run.events())
        await run.cancel()
        await run.settled(PATIENCE)
        await run.erase()
        assert not (await run.snapshot()).unread
        assert not await index(backend)


async def index(backend) -> list:
    prefix = f"plait_{backend.namespace}" + ("_" if backend.name == "embedded" else ".")
    return await Table(backend).query(f"SELECT * FROM {prefix}keyed")


@pytest.mark.parametrize("kind", ["map", "child's flow"])
async def test_a_signal_reads_and_writes_no_more_among_many_keys(tmp_path, monkeypatch, kind):
    graph, rows, costs = KINDS[kind](), [], []

    def counting(kind, data):
        rows.append(len(data))
        return read_row(kind, data)

    for module in (commit, keyed, store):
        monkeypatch.setattr(module, "read_row", counting)
    log = f"sqlite:///{tmp_path / 'plait.db'}"
    for count in (4, 60):
        async with Runtime(graph, log=log) as runtime:
            run, _ = await settle(runtime, graph, {"docs": [f"d{n}" for n in range(count)]})
        async with Client(log=log) as client:
            rows.clear()
            for key in ("d1", "early"):
                await client.run(run.id).signal("ocr", "text", key=key)
            costs.append((len(rows), sum(rows)))
    assert costs[0][0] == costs[1][0]
    assert costs[1][1] < 1.1 * costs[0][1]
