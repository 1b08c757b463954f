"""Where files are kept, and for how long."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest
from pydantic import BaseModel

import plait
from plait import END, START, Client, Context, File, Graph, Runtime
from plait.admin import Admin
from plait.client.session import session_of
from plait.protocol.errors import InvalidSetting
from plait.store.encryption.key_file import new_key, write_keys
from plait.store.reencrypt import reencrypt
from plait.store.reencrypt_files import encrypt_blobs
from tests.files.conftest import sql
from tests.support.shell import Shell

MIB = 1 << 20
in_folder = pytest.mark.parametrize("place", ["folder"], indirect=True)
in_databases = pytest.mark.parametrize("place", ["sqlite", "postgres"], indirect=True)


class Job(BaseModel):
    page: File | None = None
    loud: File | None = None


graph = Graph("shout", Job)


@graph.compute
async def shout(state: Job, ctx: Context):
    return {"loud": await ctx.save((await ctx.read(state.page)).upper())}


graph.chain(START, shout, END)


async def shouted(runtime, page, id):
    return await (await runtime.start(graph, {"page": page}, id=id)).result(30)


async def test_any_size_comes_back_and_a_failed_save_leaves_nothing(place):
    def breaking():
        yield bytes(9 * MIB)
        yield bytes(MIB)
        raise ConnectionError("the source broke")

    async with Client(**place.settings, max_file=12 * MIB) as client:
        with pytest.raises(ConnectionError, match="the source broke"):
            await client.save(breaking())
        with pytest.raises(plait.InvalidValue, match="limit of 12 MiB"):
            await client.save(iter(lambda: bytes(MIB), None))  # it has no end
        assert await place.blobs(client) == []
        for content in (b"", os.urandom(8 * MIB), os.urandom(8 * MIB + 1)):
            assert await client.read(await client.save(content)) == content


@in_folder
async def test_a_path_over_the_limit_is_refused_unread(place, tmp_path):
    with (huge := tmp_path / "huge").open("wb") as file:
        file.truncate(3 << 30)
    async with Client(**place.settings) as client:
        with pytest.raises(plait.InvalidValue, match=r"2048 MiB.*PLAIT_MAX_FILE"):
            await client.save(huge)
    assert not (tmp_path / "blobs").exists()


async def test_erasing_a_run_takes_only_the_files_that_no_other_uses(place):
    async with Runtime(graph, **place.settings) as runtime:
        page = await runtime.save(b"shared")
        one, two = await shouted(runtime, page, "one"), await shouted(runtime, page, "two")
        assert one.loud.sha256.encode() in b"".join(
            event.payload_bytes for event in await runtime.run("one").events()
        )
        await runtime.run("one").erase()
        assert sorted(await place.blobs(runtime)) == [b"SHARED", b"shared"]
        assert await runtime.read(two.loud) == b"SHARED"
        with pytest.raises(plait.UnknownFile):
            await runtime.read(one.loud)
        await runtime.run("two").erase()
        assert await place.blobs(runtime) == []


@in_databases
async def test_a_fork_keeps_its_files_when_its_origin_is_pruned(place):
    async with Runtime(graph, **place.settings) as runtime:
        await shouted(runtime, page := await runtime.save(b"abc"), "old")
        await runtime.run("old").fork(at=1, id="fork")
        await runtime.run("fork").result(30)
        await Admin(runtime).erase("fork")
        assert await runtime.read(page) == b"abc"
        await runtime.run("old").fork(at=1, id="kept")
        await runtime.run("kept").result(30)
        store, files = session_of(runtime).store, session_of(runtime).connection.files
        cut = (await store.runs(["kept"]))["kept"].updated
        assert await plait.admin.retention.prune(store, files, cut) == 2
        assert sorted(await place.blobs(runtime)) == [b"ABC", b"abc"]
        await runtime.run("kept").erase()
        assert await place.blobs(runtime) == []


async def test_a_file_that_no_run_used_is_collected_after_its_day(place):
    async with Runtime(graph, **place.settings) as runtime:
        await shouted(runtime, await runtime.save(b"used"), "run")
        await runtime.save(b"forgotten")
        await sql(place.settings, "UPDATE files SET expires = expires - 86401")
        await runtime.save(b"fresh")
        await session_of(runtime).connection.files.collect()
        assert sorted(await place.blobs(runtime)) == [b"USED", b"fresh", b"used"]


async def test_files_are_encrypted_also_those_from_before_the_key(place, tmp_path):
    first, second, keys = new_key(), new_key(), str(tmp_path / "keys")
    async with Client(**place.settings) as client:
        old = await client.save(b"old secret", name="secret.txt")
    write_keys(keys, [first], replace=False)
    async with Client(**place.settings, encryption_key=keys) as client:
        new = await client.save(long := b"new secret" * 200_000)
    write_keys(keys, [second, first], replace=True)
    async with Client(**place.settings, encryption_key=keys) as client:
        session = session_of(client)
        assert await reencrypt(session.store) == 2
        assert await encrypt_blobs(session.store, session.connection.files) == 1
        rows = [data for (data,) in await sql(place.settings, "SELECT data FROM files")]
        assert len(blobs := await place.blobs(client)) == len(rows) == 2
        assert b"secret" not in b"".join([*blobs, *rows])
    write_keys(keys, [second], replace=True)
    async with Client(**place.settings, encryption_key=keys) as client:
        assert [await client.read(old), await client.read(new)] == [b"old secret", long]


@in_folder
async def test_damaged_bytes_are_not_given_out(place, tmp_path):
    async with Client(**place.settings) as client:
        file = await client.save(b"pay 10")
        [blob] = (tmp_path / "blobs").glob("*/*/*")
        blob.write_bytes(b"pay 99")
        with pytest.raises(plait.UnreadableLog, match="do not match its digest"):
            await anext(client.read_stream(file))


async def test_an_archive_brings_a_run_back_with_its_files(place, tmp_path):
    async with Runtime(graph, **place.settings) as runtime:
        state, admin = await shouted(runtime, await runtime.save(b"abc"), "run"), Admin(runtime)
        assert await admin.prune(0.000001, archive=tmp_path / "archive") == 1
        assert await place.blobs(runtime) == []
        [export] = (tmp_path / "archive").glob("*.jsonl")

        (copy := Path(f"{export}.files", state.loud.id)).write_bytes(b"XYZ")
        with pytest.raises(plait.InvalidValue, match="not the file that the run used"):
            await admin.import_run(export)
        assert (await runtime.runs(), await place.blobs(runtime)) == ([], [])

        copy.write_bytes(b"ABC")
        assert [(await admin.import_run(export)).imported for _ in range(2)] == [True, False]
        assert await runtime.read(state.loud) == b"ABC"
        assert sorted(await place.blobs(runtime)) == [b"ABC", b"abc"]

        await runtime.run("run").erase()
        assert not (await admin.import_run(export)).imported
        assert await place.blobs(runtime) == []


@in_folder
async def test_the_command_line_moves_a_run_with_its_files(place, tmp_path):
    async with Runtime(graph, **place.settings) as runtime:
        state = await shouted(runtime, await runtime.save(b"abc"), "run")
    env = {f"PLAIT_{name.upper()}": value for name, value in place.settings.items() if value}
    here, there = Shell(tmp_path, env), Shell(tmp_path, {"PLAIT_LOG": "sqlite:///other.db"})
    assert (
        "run.jsonl.files" in (await asyncio.to_thread(here, "plait export run -o run.jsonl")).stdout
    )
    shutil.copy(tmp_path / "run.jsonl", tmp_path / "bare.jsonl")
    async with Client(log=f"sqlite:///{tmp_path}/other.db") as client:
        with pytest.raises(plait.InvalidValue, match="The run has files"):
            await Admin(client).import_run(tmp_path / "bare.jsonl")
        await asyncio.to_thread(there, "plait import run.jsonl")
        assert await client.read(state.loud) == b"ABC"
    await asyncio.to_thread(here, "plait export run -o run.jsonl --no-payloads")
    assert not (tmp_path / "run.jsonl.files").exists()


@pytest.mark.parametrize(
    "url", ["blobs", "file://blobs", "s3://", "s3://key:hush/hush@bucket", "s3://bucket?hush=1"]
)
async def test_a_misspelt_place_is_refused_and_not_echoed(url, tmp_path):
    with pytest.raises(InvalidSetting, match="PLAIT_FILES") as refused:
        async with Client(log=f"sqlite:///{tmp_path}/plait.db", files=url):
            pass
    assert "hush" not in str(refused.value)


async def test_a_bucket_that_refuses_says_why_without_the_secret(s3_url, tmp_path):
    wrong = s3_url.replace("@", "hush@", 1)
    async with Client(log=f"sqlite:///{tmp_path}/plait.db", files=wrong) as client:
        with pytest.raises(plait.Unavailable, match="SignatureDoesNotMatch") as refused:
            await client.save(b"abc")
    assert "hush" not in str(refused.value)
