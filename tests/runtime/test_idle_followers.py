"""The followers of a process share its polls and its reads. Queries are counted, not timed."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from plait import END, START, Client, Graph
from plait.client.session import session_of
from plait.protocol.errors import Unavailable
from plait.store import chunks
from plait.store.chunks import ChunkOrigin, Flush
from plait.store.shared_reads import SharedReads
from plait.tasks import Tasks
from tests.support.api import at, serving
from tests.support.graphs import PATIENCE, State, serve
from tests.support.waiting import until

POLL = "recent_chunk_heads"

talk = Graph("talk", State)


@talk.model
async def speak(state, ctx):
    while word := await ctx.deps.get():
        ctx.emit({"word": word})


talk.chain(START, talk.wait("cue", into="approved"), speak, END)
outer = Graph("outer", State)
outer.chain(START, outer.child("inner", talk, input=lambda s: {}, output=lambda s: {}), END)


def count_queries(client):
    database, asked = session_of(client).store.database, Counter()
    fetch = database.fetch

    async def counted(name, *args, **options):
        asked[name] += 1
        return await fetch(name, *args, **options)

    database.fetch = counted
    return asked


async def at_rest(client, followers):
    watcher = session_of(client).connection.watcher
    await until(lambda: sum(map(len, watcher.chunks._listeners.values())) == followers)


async def listen(run, heard):
    async for item in run.follow():
        if item.type == "chunk":
            heard.append(item.value)


async def test_idle_followers_cost_only_the_polls_and_a_word_is_read_once(backend):
    words, heard = asyncio.Queue(), []
    async with (
        serve(backend, talk, outer, deps=words) as runtime,
        Client(**backend.settings) as client,
        asyncio.TaskGroup() as tasks,
    ):
        parked = await asyncio.gather(*(runtime.start(talk) for _ in range(40)))
        busy = await runtime.start(outer)
        await asyncio.gather(*(run.settled(PATIENCE) for run in (*parked, busy)))
        await busy.signal("cue", True)
        words.put_nowait("first")
        idle = [tasks.create_task(listen(client.run(r.id), heard)) for r in parked + [busy] * 40]
        idle += [tasks.create_task(client.run(run.id).result()) for run in parked]
        await until(lambda: len(heard) == 40)
        await at_rest(client, 80)

        asked = count_queries(client)
        await until(lambda: asked[POLL] >= 10)
        assert asked.keys() <= {POLL, "read_runs"}
        assert asked["read_runs"] < 30

        words.put_nowait("second")  # of a child, so no row changes
        await until(lambda: len(heard) == 80)
        await at_rest(client, 80)
        assert heard[40:] == [{"word": "second"}] * 40
        assert heard[-1] is not heard[-2]
        assert (asked["chunk_heads"], asked["read_chunks"], asked["read_tails"]) == (1, 1, 1)
        words.put_nowait("")
        for task in idle:
            task.cancel()


@pytest.mark.parametrize("slow", ["follower", "commit"])
async def test_a_chunk_that_is_dated_before_the_last_poll_is_still_announced(backend, slow):
    async with Client(**backend.settings) as client:
        store, watcher = session_of(client).store, session_of(client).connection.watcher.chunks
        source, heard, asked = ChunkOrigin("r", 3, "1", 1), [], count_queries(client)
        age = 60 if slow == "follower" else 1
        queries = store.database._queries
        queries["put_chunks"] = queries["put_chunks"].replace(", $6)", f" - {age}, $6)")
        with watcher.listening("another", store.now(), lambda *_: heard.append("astray")):
            await until(lambda: asked[POLL] > 1)
            await chunks.write(store, [Flush(source, "node", 1, [(0, "word")])])
            since = store.now() - (age if slow == "follower" else 0)
            with watcher.listening("r", since, lambda *head: heard.append(head)):
                await until(lambda: heard)
        assert heard[0] == (source, 0)


async def test_open_streams_share_one_check_of_their_tokens(tmp_path):
    async with serving({"log": f"sqlite:///{tmp_path}/plait.db"}) as api, AsyncExitStack() as stack:
        await api.settled("refund", "r")
        streams = []
        for number in range(20):
            headers = await api.token(f"reader{number}", "read")
            opening = api.http.stream("GET", at("r", "stream"), headers=headers)
            streams.append(await stack.enter_async_context(opening))
        client = api.server.config.app.state.client
        await at_rest(client, 20)

        asked = count_queries(client)
        await api.tokens.revoke("reader7")
        assert b"has been revoked" in await streams[7].aread()
        await at_rest(client, 19)
        assert asked.keys() <= {POLL, "read_runs", "list_live_token_names"}
        assert asked["list_live_token_names"] < 10


async def test_a_read_is_shared_only_until_it_begins_and_outlives_who_asked_first():
    tasks, begun, gate = Tasks(), [], asyncio.Event()
    reads = SharedReads(tasks)

    async def query():
        begun.append(number := len(begun))
        await gate.wait()
        return number

    first, second = (asyncio.create_task(reads.read("key", query)) for _ in range(2))
    await until(lambda: begun)
    late = asyncio.create_task(reads.read("key", query))
    first.cancel()
    gate.set()
    assert (await second, await late) == (0, 1)

    cut_off = asyncio.create_task(reads.read("key", query, delay=PATIENCE))
    await until(lambda: len(tasks))
    await tasks.cancel()
    with pytest.raises(Unavailable, match="closed"):
        await cut_off
