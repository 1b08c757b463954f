"""A secret is looked for in all that the servers hold, and keys change under running work."""

import asyncio
from contextlib import aclosing
from pathlib import Path
from typing import TypedDict

import pytest
from structlog.testing import capture_logs

from plait import END, START, Client, Context, Graph, Runtime
from plait.client.session import session_of
from plait.dispatch.brokers import make_broker
from plait.protocol.errors import InvalidSetting, UnreadableLog
from plait.protocol.messages import Nudge
from plait.store import chunks
from plait.store import reencrypt as rewriting
from plait.store.database import execute
from plait.store.encryption.key_file import key_id, new_key, write_keys
from plait.store.keyring import spent_keys
from plait.store.reencrypt import reencrypt
from tests.support.messages import dead_bodies
from tests.support.tables import Table
from tests.support.waiting import until

SECRET = "the-plover-sings-at-noon"
OLD, NEW = new_key(), new_key()


class Case(TypedDict, total=False):
    secret: str
    said: str
    booked: str
    answer: str


graph = Graph("case", Case)


@graph.tool
async def speak(state: Case, ctx: Context):
    ctx.emit(state["secret"])
    return {"said": state["secret"]}


@graph.tool(transactional=True)
async def book(state: Case, ctx: Context):
    await ctx.db.fetch("SELECT 1 AS one")
    return {"booked": state["secret"]}


graph.chain(START, speak, book, graph.wait("ask", into="answer", ask=lambda s: s["secret"]), END)
DONE = dict.fromkeys(Case.__annotations__, SECRET)


@pytest.fixture
def keyed(backend, tmp_path):
    """Settings with a file of these keys."""

    def settings(*keys, file=None):
        path = str(tmp_path / (file or "-".join(map(key_id, keys))))
        write_keys(path, keys, replace=True)
        return backend.settings | {"encryption_key": path}

    return settings


def log_of(client):
    return session_of(client).store


async def parked(runtime, id):
    run = await runtime.start(graph, {"secret": SECRET}, id=id)
    assert (await run.settled(30)).status == "waiting"
    return run


async def finish(run):
    await run.signal("ask", SECRET, by=SECRET)
    assert await run.result(30) == DONE


async def fill(runtime):
    """Put the secret in events, a checkpoint and a chunk."""
    run, log = await parked(runtime, "r"), log_of(runtime)
    await log.save_checkpoint("r", 1, SECRET.encode())
    await chunks.write(
        log, [chunks.Flush(chunks.ChunkOrigin("r", 99, "s", 1), "n", 1, [(0, SECRET)])]
    )
    return run


async def check_filled(client):
    assert (await client.run("r").snapshot()).state["booked"] == SECRET
    assert await log_of(client).checkpoints(["r"]) == {"r": SECRET.encode()}
    assert await chunks.text(log_of(client), "r", "s", 1) == SECRET


async def leaking_tables(backend):
    query, prefix = Table(backend).query, ""
    if backend.name == "embedded":
        names = await query("SELECT name FROM sqlite_master WHERE type = 'table'")
    else:
        prefix = f"plait_{backend.namespace}."
        names = await query(f"SELECT tablename FROM pg_tables WHERE schemaname = '{prefix[:-1]}'")
    found = {name: await query(f"SELECT * FROM {prefix}{name}") for (name,) in names}
    return {n.rpartition("_")[2] for n, rows in found.items() if SECRET in str([*map(tuple, rows)])}


async def test_no_table_or_file_holds_the_secret(backend, keyed, tmp_path):
    async with Runtime(graph, **keyed(OLD)) as runtime:
        run = await fill(runtime)
        await check_filled(runtime)
        fork = await run.fork(at=(await run.events())[-1].seq, reason=SECRET)
        await finish(run)
        assert (await fork.settled(30)).status == "waiting"  # a fork asks again
        await finish(fork)
        streamed = await runtime.start(graph, {"secret": SECRET})
        async with asyncio.timeout(30), aclosing(streamed.follow()) as items:
            async for item in items:
                if getattr(item, "value", None) == SECRET:
                    break
            else:
                pytest.fail("no chunk came")
        assert await leaking_tables(backend) == set()
        if backend.name == "embedded":
            files = b"".join(map(Path.read_bytes, tmp_path.glob("plait.db*")))
            assert streamed.id.encode() in files
            assert SECRET.encode() not in files


async def test_a_queued_command_does_not_hold_it(postgres_url, rabbitmq_url, namespace, tmp_path):
    write_keys(path := str(tmp_path / "keys"), [OLD], replace=False)
    settings = {"log": postgres_url, "broker": rabbitmq_url, "namespace": namespace}
    async with Runtime(graph, roles=["router"], encryption_key=path, **settings) as runtime:
        log, broker = log_of(runtime), make_broker(rabbitmq_url, namespace)
        await runtime.start(graph, {"secret": SECRET}, id="r")
        [(_, step)] = await until(lambda: log.open_steps("r"))
        await broker.open()
        try:
            body = (await asyncio.wait_for(broker.subscribe(step.queue).get(), 30)).body
        finally:
            await broker.close()
        assert SECRET.encode() not in body
        assert SECRET.encode() in log.cipher.decrypt(body)


async def test_a_plain_log_is_encrypted_and_then_rotated_beside_work(backend, keyed, monkeypatch):
    monkeypatch.setattr(rewriting, "MAX_ROWS", 7)
    monkeypatch.setattr(rewriting, "MAX_BYTES", 200)
    async with Runtime(graph, **backend.settings) as runtime:
        await fill(runtime)
    assert await leaking_tables(backend) == {"events", "checkpoints", "chunks"}

    async with Runtime(graph, **keyed(OLD, file="theirs")) as runtime:
        await check_filled(runtime)
        assert await reencrypt(log_of(runtime)) > 2
        assert await leaking_tables(backend) == set()
        keyed(OLD, NEW, file="theirs")  # it is not restarted, and its first key stays the old one
        async with Client(**keyed(NEW, OLD)) as client:
            before = await parked(runtime, "before")
            during, _ = await asyncio.gather(parked(runtime, "during"), reencrypt(log_of(client)))
            await finish(before)
            await finish(during)
            assert await spent_keys(log_of(client).database) == {key_id(OLD)}
            assert await reencrypt(log_of(client)) == 0

    async with Client(**keyed(NEW)) as client:
        await check_filled(client)
        assert await client.run("before").result(30) == await client.run("during").result(30)
    for settings in (backend.settings, keyed(OLD)):
        with pytest.raises(InvalidSetting, match=f"lacks its key {key_id(NEW)}"):
            await Runtime(graph, **settings).__aenter__()


async def test_a_process_that_was_there_first_writes_no_plaintext(backend, keyed, monkeypatch):
    monkeypatch.setattr("plait.client.session.PATIENCE", 0.5)
    async with Runtime(graph, **backend.settings) as keyless:
        async with Runtime(graph, **keyed(OLD)) as runtime:
            if backend.broker:
                connection = session_of(runtime).connection
                [queue] = [
                    each for each in connection.publisher.consumed if each.endswith("router")
                ]
                with capture_logs() as lines:

                    async def stands_aside():
                        await connection.publisher.publish(queue, [Nudge("nobody", 1)])
                        return any(line["event"] == "taking no work" for line in lines)

                    await until(stands_aside)
            await finish(await parked(runtime, "r"))
            assert await dead_bodies(session_of(runtime).connection.broker) == []
        with pytest.raises(InvalidSetting, match="lacks its key"):
            await keyless.run("r").snapshot()
        with pytest.raises(InvalidSetting, match="lacks its key"):
            await log_of(keyless).save_checkpoint("r", 1, SECRET.encode())
        starting = asyncio.create_task(keyless.start(graph, {"secret": SECRET}))
        assert "lacks its key" in str(await until(lambda: log_of(keyless).writer.outage))
        starting.cancel()
        await asyncio.gather(starting, return_exceptions=True)
    assert await leaking_tables(backend) == set()


async def test_a_transaction_that_a_new_key_overtakes_costs_no_attempt(
    postgres_url, namespace, tmp_path
):
    settings = {"log": postgres_url, "namespace": namespace}
    mine, theirs = str(tmp_path / "mine"), str(tmp_path / "theirs")
    write_keys(mine, [OLD], replace=False)
    write_keys(theirs, [NEW, OLD], replace=False)
    overtaken = Graph("overtaken", Case)

    @overtaken.tool(transactional=True, attempts=1)
    async def slow(state: Case):
        async with Client(**settings, encryption_key=theirs) as client:
            await reencrypt(log_of(client))
        return {"booked": SECRET}

    overtaken.chain(START, slow, END)
    async with Runtime(overtaken, **settings, encryption_key=mine) as runtime:
        run = await runtime.start(overtaken, {})
        await until(lambda: log_of(runtime).writer.outage)
        write_keys(mine, [NEW, OLD], replace=True)
        assert await run.result(30) == {"booked": SECRET}


async def test_what_is_erased_meanwhile_stays_erased(backend, keyed, monkeypatch):
    async with Runtime(graph, **backend.settings) as runtime:
        await fill(runtime)
    async with Client(**keyed(OLD)) as client:
        pages = rewriting._stale_pages

        async def erased_once_read(log, table):
            async for page in pages(log, table):
                for _, old, *place in page:
                    await execute(log.database, f"rewrite_{table}", b"", old, *place)
                yield page

        monkeypatch.setattr(rewriting, "_stale_pages", erased_once_read)
        await reencrypt(log_of(client))
        assert {row[3] for row in await log_of(client).tails({"r": 0})} == {b""}


@pytest.mark.parametrize("byte", [4, -1], ids=["key id", "tag"])
async def test_damage_spoils_one_run_and_keeps_the_old_key(keyed, byte):
    async with Client(**keyed(OLD, NEW)) as client:
        for id in ("bad", "good"):
            await client.start(graph, {"secret": SECRET}, id=id)
        database = log_of(client).database
        [(*_, stored)] = await database.fetch("read_tails", ["bad"], [0], 1, 1)
        damaged = bytearray(stored)
        damaged[byte] ^= 1
        await execute(database, "rewrite_events", bytes(damaged), stored, "bad", 1)
    async with Client(**keyed(NEW, OLD)) as client:
        folds = await session_of(client).connection.cache.folds({"bad": 0, "good": 0})
        assert isinstance(folds["bad"], UnreadableLog)
        assert folds["good"].state["secret"] == SECRET
        with pytest.raises(UnreadableLog, match="run 'bad' does not decrypt"):
            await reencrypt(log_of(client))
        assert await spent_keys(log_of(client).database) == set()
