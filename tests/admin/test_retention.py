"""Erasing, pruning, and moving runs between logs."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

from plait import END, START, Client, Conflict, Graph, InvalidValue, UnknownRun, UnreadableLog
from plait.admin import Admin, retention
from plait.admin.doctor import examine_all
from plait.admin.importing import read_bundle
from plait.audit.records.export import export_lines
from plait.audit.records.file_source import FileSource
from plait.audit.records.source import LogSource
from plait.client import forks
from plait.client.session import session_of
from plait.protocol.messages import Nudge, pack_batches
from plait.store import chunks, transfer
from tests.support.backends import Backend
from tests.support.chains import check_chain
from tests.support.files import files_of
from tests.support.graphs import PATIENCE, State, note, serve, single
from tests.support.messages import dead_bodies
from tests.support.shell import Shell
from tests.support.tables import Table
from tests.support.waiting import until

SECRET = "Wilhelmina-Quux"
TABLES = ("events", "runs", "steps", "labels", "marks", "checkpoints", "chunks", "forks")


def family() -> Graph:
    inner = Graph("inner", State)
    inner.wait("approval", into="approved", ask=lambda s: s.text)
    inner.chain(START, "approval", END)
    graph = Graph("outer", State)
    graph.child("sub", inner, input=lambda s: {"text": s.text}, output=lambda s: {"count": 1})
    graph.wait("last", into="approved")
    graph.chain(START, note(graph, "first"), "sub", "last", END)
    return graph


def log_of(client):
    return session_of(client).store


async def parked(runtime, graph, id, text="plain", **options):
    run = await runtime.start(graph, {"text": text}, id=id, **options)
    await run.settled(PATIENCE)
    return run


async def finish(run):
    for name in ("approval", "last"):
        await run.settled(PATIENCE)
        await run.signal(name, True, id=name)
    return await run.result(PATIENCE)


async def stored(backend) -> dict[str, list]:
    prefix = f"plait_{backend.namespace}{'_' if backend.name == 'embedded' else '.'}"
    return {t: await Table(backend).query(f"SELECT * FROM {prefix}{t}") for t in TABLES}


async def exported(client, run, path: Path, **options):
    lines = [line async for line in export_lines(LogSource(log_of(client), run), **options)]
    await asyncio.to_thread(path.write_text, "".join(lines))
    return await read_bundle(FileSource(path))


async def move(run, source, target, path):
    await transfer.hand_over(log_of(source), run, await transfer.log_id(log_of(target)), {})
    bundle = await exported(source, run, path)
    assert await transfer.take_in(log_of(target), bundle, {}, force=False)
    return bundle


def elsewhere(backend, tmp_path, name="other") -> Backend:
    return replace(backend, name="embedded", log=f"sqlite:///{tmp_path / name}.db", broker=None)


def on_disk(folder: Path) -> bool:
    # In another process: closing the file in this one would drop SQLite's locks on it.
    (folder / "search.py").write_text(
        "import sys, pathlib\n"
        "print(any(sys.argv[1].encode() in f.read_bytes() for f in pathlib.Path().glob('*.db*')))"
    )
    return Shell(folder)(f"search {SECRET}").stdout.strip() == "True"


async def test_erasure_leaves_no_copy(backend, tmp_path):
    graph = family()
    async with serve(backend, graph) as runtime:
        connection = session_of(runtime).connection
        run = await parked(runtime, graph, "a", SECRET * 900, labels={"customer": SECRET})
        other = await parked(runtime, graph, "b")
        with pytest.raises(Conflict, match="It is live"):
            await run.erase()
        await finish(run)
        path = (await run.snapshot()).path
        fork = await run.fork(at=2, id="copy")
        await fork.settled(PATIENCE)
        late = await forks.plan(session_of(runtime), "a", 2, None, "late", None, None)
        with pytest.raises(Conflict, match="Live forks copy it: copy"):
            await run.erase()
        assert (await run.snapshot()).state["text"]
        await finish(fork)

        await connection.store.save_checkpoint("a", 1, SECRET.encode())
        flush = chunks.Flush(chunks.ChunkOrigin("a", 3, "1", 1), "first", 1, [(0, SECRET)])
        await chunks.write(connection.store, [flush])
        letters = [next(pack_batches([Nudge(id, 1)])) + b"damaged" for id in ("a", "b")]
        for letter in letters:
            await connection.broker.publish("outer.1.router", letter)

        async def both_dead():
            return len(await dead_bodies(connection.broker)) == 2

        await until(both_dead)
        assert SECRET in repr([[*map(tuple, rows)] for rows in (await stored(backend)).values()])
        assert backend.name != "embedded" or on_disk(tmp_path)

        await run.erase(by="dpo", reason="request 7")
        await run.erase(by="again")

        tables = await stored(backend)
        assert SECRET not in repr([[*map(tuple, rows)] for rows in tables.values()])
        assert not any(tables[name] for name in ("labels", "marks", "checkpoints", "chunks"))
        assert not on_disk(tmp_path)
        assert await until(lambda: dead_bodies(connection.broker)) == letters[1:]
        events = await run.events()
        check_chain(events)
        assert [e.payload for e in events if e.payload] == [{"by": "dpo", "reason": "request 7"}]
        async with Client(**backend.settings) as fresh:
            for client in (runtime, fresh):
                snapshot = await client.run("a").snapshot()
                assert (snapshot.path, snapshot.state, snapshot.erased) == (path, {}, True)
        with pytest.raises(Conflict, match="'a' has been erased"):
            await forks.carry_out(session_of(runtime), late)
        assert (await finish(other)).text == "plain"
        assert await examine_all(connection.store) == []


async def test_erasing_by_label_lists_the_live(backend):
    def pay():
        raise ConnectionError

    graph, (doubtful, _) = family(), single(pay)
    async with serve(backend, graph, doubtful) as runtime:
        admin, labels = Admin(runtime), {"customer": "42"}
        await finish(await parked(runtime, graph, "done", labels=labels))
        await finish(await parked(runtime, graph, "other", labels={"customer": "43"}))
        await parked(runtime, graph, "waiting", labels=labels)
        await (await parked(runtime, doubtful, "doubt", labels=labels)).cancel()
        done = await admin.erase(labels=labels)
        assert (done.erased, done.live) == (["done", "done::2"], ["doubt", "waiting"])
        again = await admin.erase(labels=labels)
        assert (again.erased, again.live) == ([], done.live)
        with pytest.raises(InvalidValue, match="is a child"):
            await runtime.run("other::2").erase()
        assert await examine_all(log_of(runtime)) == []


async def test_pruning_archives_and_spares_the_live(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "MAX_FAMILIES", 2)
    graph, archive = family(), tmp_path / "archive"
    async with serve(backend, graph) as runtime:
        log = log_of(runtime)
        for id in ("../a", "b", "c"):
            await finish(await parked(runtime, graph, id, labels={"k": "v"}))
        live = await parked(runtime, graph, "live")
        await live.signal("approval", True)
        await live.settled(PATIENCE)
        recent = await parked(runtime, graph, "recent")
        before = await log.read_time()
        await finish(recent)

        with pytest.raises(InvalidValue, match="cannot be written"):
            await retention.prune(log, files_of(log), before, archive / "below")
        assert len(await log.runs(["../a", "b", "c"])) == 3
        assert await retention.prune(log, files_of(log), before, archive) == 3
        left = {row[0].partition("::")[0] for t in (await stored(backend)).values() for row in t}
        assert left == {"live", "recent"}
        assert (await runtime.run("live::2").snapshot()).status == "completed"
        with pytest.raises(UnknownRun):
            await runtime.run("b").snapshot()

        assert (await finish(await parked(runtime, graph, "c", "anew"))).text == "anew"
        a, _, c = [await read_bundle(FileSource(each)) for each in sorted(archive.iterdir())]
        assert await transfer.take_in(log, a, {}, force=False)
        assert not await transfer.take_in(log, a, {}, force=False)
        assert [each.id for each in await runtime.runs(labels={"k": "v"})] == ["../a"]
        with pytest.raises(Conflict, match="different run"):
            await transfer.take_in(log, c, {}, force=True)
        assert await examine_all(log) == []


async def test_a_family_moves_there_and_back(backend, tmp_path):
    graph, file = family(), tmp_path / "run.jsonl"
    async with serve(elsewhere(backend, tmp_path), graph) as home, serve(backend, graph) as away:
        run = await parked(home, graph, "a")
        with pytest.raises(Conflict, match="live in two"):
            await transfer.take_in(log_of(away), await exported(home, "a", file), {}, force=False)
        assert await away.runs() == []
        with pytest.raises(InvalidValue, match="lacks payloads"):
            await exported(home, "a", file, payloads=False)

        first = await move("a", home, away, file)
        with pytest.raises(Conflict, match="handed over"):
            await run.signal("approval", True)
        assert await examine_all(log_of(home)) == []
        async with Client(**elsewhere(backend, tmp_path, "third").settings) as third:
            with pytest.raises(Conflict, match="live in two"):
                await transfer.take_in(log_of(third), first, {}, force=False)
        await away.run("a").signal("approval", True, id="once")
        assert [each.name for each in (await away.run("a").settled(PATIENCE)).waits] == ["last"]

        await move("a", away, home, file)
        assert not await transfer.take_in(log_of(away), first, {}, force=False)
        await run.signal("approval", True, id="once")  # known by its id, or it would be refused
        await run.signal("last", True)
        assert (await run.result(PATIENCE)).notes == ["first"]
        assert (await away.run("a").snapshot()).status == "paused"
        await away.run("a").erase()
        assert await examine_all(log_of(home)) == await examine_all(log_of(away)) == []

        file.write_text("".join(file.read_text().splitlines(keepends=True)[:-2]))
        with pytest.raises(UnreadableLog):
            await read_bundle(FileSource(file))


async def test_a_doubt_moves_and_a_lost_claim_becomes_one(backend, tmp_path):
    keys, release = [], asyncio.Event()

    async def pay(state, ctx):
        keys.append(ctx.key)
        await release.wait()
        raise ConnectionError

    (graph, _), file = single(pay), tmp_path / "run.jsonl"
    async with (
        serve(elsewhere(backend, tmp_path), graph) as home,
        serve(backend, graph, lease=1) as away,
    ):
        there = await transfer.log_id(log_of(away))
        await home.start(graph, id="lost")
        await until(lambda: keys)
        with pytest.raises(Conflict, match="under way"):
            await transfer.hand_over(log_of(home), "lost", there, {})
        await transfer.take_in(log_of(away), await exported(home, "lost", file), {}, force=True)
        assert (await away.run("lost").settled(PATIENCE)).status == "in_doubt"
        release.set()

        run = await parked(home, graph, "a")
        await transfer.hand_over(log_of(home), "a", "another", {})
        with pytest.raises(Conflict, match="another log"):
            await transfer.hand_over(log_of(home), "a", there, {})
        await transfer.take_back(log_of(home), "a", {})
        assert (await run.snapshot()).status == "in_doubt"
        await move("a", home, away, file)
        [doubt] = (await away.run("a").snapshot()).doubts
        await away.run("a").resolve(happened=True, patch={"count": 1})
        assert (await away.run("a").result(PATIENCE)).count == 1
        assert keys[1:] == [doubt.key]
        assert await examine_all(log_of(home)) == await examine_all(log_of(away)) == []


async def test_an_encrypted_log_encrypts_imports_and_erases_its_letters(backend, tmp_path):
    graph, key = family(), tmp_path / "plait.key"
    key.write_text(f"plait-key-{'ab' * 32}")
    async with (
        serve(elsewhere(backend, tmp_path), graph) as home,
        serve(backend, graph, encryption_key=str(key)) as away,
    ):
        connection = session_of(away).connection
        await parked(home, graph, "a", SECRET)
        await move("a", home, away, tmp_path / "run.jsonl")
        assert (await finish(away.run("a"))).text == SECRET
        assert SECRET not in repr([*map(tuple, (await stored(backend))["events"])])
        letter = next(pack_batches([Nudge("a", 1)])) + b"damaged"
        await connection.broker.publish("outer.1.router", connection.store.cipher.encrypt(letter))
        await until(lambda: dead_bodies(connection.broker))
        await away.run("a").erase()
        assert await dead_bodies(connection.broker) == []


async def test_the_commands(tmp_path):
    graph, here = family(), Backend("embedded", f"sqlite:///{tmp_path}/plait.db", None, "default")
    async with serve(here, graph) as runtime:
        await finish(await parked(runtime, graph, "done", labels={"k": "v"}))
        await parked(runtime, graph, "live", labels={"k": "v"})
    shell = Shell(tmp_path, here.env)
    assert "Nothing was done" in shell("plait erase done", exits=2, stdin="n\n").stderr
    erased = shell.json("plait erase --label k=v --yes", exits=1)
    assert erased == {"erased": ["done", "done::2"], "live": ["live"]}
    pruned = shell("plait prune --older-than 1ms --archive old", stdin="y\n")
    assert "Delete 1 run" in pruned.stderr
    [archived] = (tmp_path / "old").iterdir()
    assert (await read_bundle(FileSource(archived))).folds[0].run.erased
    shell("plait handover live --to sqlite:///other.db -o live.jsonl")
    assert shell.json("plait import live.jsonl --log sqlite:///other.db")["status"] == "waiting"
