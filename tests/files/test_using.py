"""Files in input, state, calls, answers and signals."""

import asyncio
import hashlib
import io
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

import plait
from plait import END, START, Client, Context, File, Graph, Runtime
from plait.testing import sandbox


class Scan(BaseModel):
    page: File
    made: Annotated[list[File], plait.append] = []


def scanning() -> Graph[Scan]:
    graph = Graph("scan", Scan)

    @graph.compute
    async def shout(state: Scan, ctx: Context):
        return {"made": [await ctx.save((await ctx.read(state.page)).upper(), name="loud.txt")]}

    @graph.compute
    def mirror(state: Scan, ctx: Context):
        streamed = ctx.save(chunk[::-1] for chunk in ctx.read_stream(state.made[0]))
        return {"made": [streamed, ctx.save(ctx.read(state.page) * 2)]}

    @graph.compute
    def own_loop(state: Scan, ctx: Context):
        async def copy():
            return await ctx.save(b"".join([each async for each in ctx.read_stream(state.page)]))

        return {"made": [asyncio.run(copy())]}

    graph.chain(START, shout, mirror, own_loop, END)
    return graph


async def test_bodies_of_every_kind_read_and_save(backend):
    async with Runtime(graph := scanning(), **backend.settings) as runtime:
        page = await runtime.save(b"abc", name="page.txt")
        state = await (await runtime.start(graph, {"page": page})).result(30)
        assert state.page == page
        assert [await runtime.read(f) for f in state.made] == [b"ABC", b"CBA", b"abcabc", b"abc"]
    assert (page.name, page.media_type, page.size) == ("page.txt", "text/plain", 3)
    assert page.sha256 == hashlib.sha256(b"abc").hexdigest()
    assert state.made[3].id != page.id


@dataclass
class Claim:
    photos: Annotated[list[File], plait.append] = field(default_factory=list)
    text: str = ""


async def test_a_flow_passes_files_to_calls_and_takes_them_from_answers(backend):
    graph = Graph("claim", Claim)

    async def stamp(photo: File, ctx: Context) -> File:
        return await ctx.save(await ctx.read(photo) + b"!", name=photo.name)

    @graph.flow
    async def settle(state: Claim, ctx: Context):
        photo = await ctx.ask("photo", answer=File)
        stamped = await ctx.call(stamp, {"photo": photo}, kind="compute")
        text = await ctx.call(lambda: ctx.read(stamped).decode(), name="look", kind="compute")
        with pytest.raises(plait.InvalidGraph, match=r"flow's own code.*ctx\.call"):
            await ctx.read(stamped)
        return {"photos": [stamped], "text": text}

    graph.chain(START, settle, END)
    async with Runtime(graph, **backend.settings) as runtime:
        run = await runtime.start(graph)
        await run.settled(30)
        await run.signal("photo", await runtime.save(b"dent", name="car.png"))
        state = await run.result(30)
    assert (state.text, state.photos[0].media_type) == ("dent!", "image/png")


async def test_a_file_that_was_not_saved_is_refused_and_spoils_no_other_start(backend):
    graph = scanning()
    async with Client(**backend.settings) as client:
        page = await client.save(b"abc")
        await client.start(graph, {"page": replace(page, name="renamed")}, id="first")
        pages = {
            "unknown": replace(page, id="plait-file-" + "0" * 32),
            "good": asdict(page),
            "forged": replace(page, sha256="0" * 64),
            "malformed": asdict(page) | {"id": page.sha256},
        }
        starts = (client.start("scan", {"page": each}, id=id) for id, each in pages.items())
        unknown, _, forged, malformed = await asyncio.gather(*starts, return_exceptions=True)
        assert isinstance(unknown, plait.UnknownFile) and "Save it again" in str(unknown)
        assert isinstance(forged, plait.InvalidValue) and "digest" in str(forged)
        assert isinstance(malformed, plait.InvalidValue)
        assert {run.id for run in await client.runs()} == {"first", "good"}


async def test_starting_again_with_the_same_file_saved_again_gives_the_same_run(backend):
    graph = scanning()
    async with Client(**backend.settings) as client:
        for _ in range(2):
            await client.start(graph, {"page": await client.save(b"abc")}, id="once")
        with pytest.raises(plait.Conflict, match="other input"):
            await client.start(graph, {"page": await client.save(b"abd")}, id="once")


async def test_a_webhook_that_saves_its_file_again_counts_once(backend):
    class Scans(BaseModel):
        scan: File | None = None

    graph = Graph("scans", Scans)
    graph.chain(START, graph.wait("scanned", into="scan", key="job-1"), END)
    async with Runtime(graph, **backend.settings) as runtime:
        run = await runtime.start(graph)
        for _ in range(2):
            await run.signal("scanned", await runtime.save(b"a page"), key="job-1")
            await run.result(30)
        with pytest.raises(plait.NotWaiting):
            await run.signal("scanned", await runtime.save(b"another"), key="job-1")


async def test_two_files_that_are_named_only_by_id_are_not_taken_for_one():
    graph = Graph("ids", TypedDict("Ids", {"id": str}))
    graph.chain(START, graph.wait("never"), END)
    async with sandbox(graph) as box:
        await box.start(graph, {"id": (await box.save(b"one")).id}, id="run")
        with pytest.raises(plait.Conflict):
            await box.start(graph, {"id": (await box.save(b"two")).id}, id="run")


async def test_a_buffer_that_was_not_rewound_is_refused(tmp_path):
    async with plait.Client(log=f"sqlite:///{tmp_path}/plait.db") as client:
        buffer = io.BytesIO()
        assert (await client.save(buffer)).size == 0
        buffer.write(b"a chart")
        with pytest.raises(plait.InvalidValue, match="seek"):
            await client.save(buffer)
        buffer.seek(0)
        assert await client.read(await client.save(buffer)) == b"a chart"
