"""`SyncClient` is `Client` without `await`."""

import asyncio
import gc
import inspect
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydantic import BaseModel, field_validator

import plait
from plait import END, START, Client, Graph, Run, Runtime, SyncClient, SyncRun
from tests.support.api import Case, chat, refund
from tests.support.waiting import wait_for


@pytest.fixture
def log(tmp_path):
    return f"sqlite:///{tmp_path}/log.db"


def portals():
    return {thread for thread in threading.enumerate() if thread.name == "plait-client"}


def methods(kind):
    return {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}


@pytest.mark.parametrize(("blocking", "model"), [(SyncClient, Client), (SyncRun, Run)])
def test_it_has_all_that_its_model_has(blocking, model):
    ours, theirs = methods(blocking), methods(model)
    assert ours.keys() - {"close"} == theirs.keys()
    for name, method in theirs.items():
        assert inspect.signature(ours[name]).parameters == inspect.signature(method).parameters
        assert not inspect.iscoroutinefunction(ours[name])
        assert not inspect.isasyncgenfunction(ours[name])
    assert inspect.signature(SyncClient) == inspect.signature(Client)


async def test_a_run_from_start_to_end(backend):
    def use():
        with SyncClient(**backend.settings) as client:
            run = client.start(refund, {"amount": 3}, id="r", tenant="acme")
            assert [wait.question for wait in run.settled(30).waits] == ["Refund 3?"]
            with pytest.raises(plait.StillRunning):
                run.result(0.01)
            with pytest.raises(plait.NotAllowed):
                run.signal("approval", True)
            followed = run.follow()
            first = next(followed)
            run.signal("approval", True, roles=["finance"])
            assert [first, *followed] == run.events()
            assert run.result(30) == Case(amount=3, approved=True)

            fork = run.fork(at=1, id="f")
            assert client.bulk("cancel", tenant="acme").changed == ["f"]
            with pytest.raises(plait.RunCancelled):
                fork.result(30)
            with pytest.raises(plait.UnknownRun):
                next(client.run("nobody").follow())

    async with Runtime(refund, **backend.settings):
        await asyncio.to_thread(use)


def test_files_are_saved_read_and_copied_as_streams(backend):
    content = bytes(range(256)) * 10_000
    with SyncClient(**backend.settings) as client:
        file = client.save(content, name="photo.png")
        copy = client.save(client.read_stream(file), name="copy.png")
        assert client.read(copy) == b"".join(client.read_stream(file)) == content


def test_threads_share_one_connection_and_a_close_wakes_those_that_wait(backend):
    before, client = portals(), SyncClient(**backend.settings)
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda n: client.start(chat, id=str(n)), range(24)))
        assert len(portals() - before) == 1
        followed = runs[0].follow()
        next(followed)
        waiting = pool.submit(next, followed)
        assert len(client.runs()) == 24
        client.close()
        assert isinstance(waiting.exception(30), plait.Unavailable)
    assert portals() <= before
    assert runs[1].snapshot().id == "1"  # which connects again
    client.close()


def test_it_connects_at_first_use_and_again_after_a_failure(tmp_path):
    client = SyncClient(log=f"sqlite:///{tmp_path}/later/log.db")
    with pytest.raises(plait.InvalidSetting, match="folder that exists"):
        client.runs()
    (tmp_path / "later").mkdir()
    with client:
        assert client.runs() == []


def test_it_closes_once_it_and_its_runs_are_dropped(log):
    before = portals()
    run = SyncClient(log=log).start(chat)
    gc.collect()
    assert run.snapshot().seq == 1
    del run
    gc.collect()
    wait_for(lambda: portals() <= before)


def test_a_call_from_inside_a_call_is_refused_and_does_not_hang(log):
    class Nosy(BaseModel):
        name: str = ""

        @field_validator("name")
        @classmethod
        def look(cls, name):
            client.runs()
            return name

    graph = Graph("nosy", Nosy)
    graph.chain(START, graph.compute(lambda s: {}, name="idle"), END)
    with SyncClient(log=log) as client, pytest.raises(plait.PlaitError, match="cannot call that"):
        client.start(graph, {"name": "a"})


def test_forks_among_busy_threads_lose_nothing(backend):
    with SyncClient(**backend.settings) as client:
        client.start(chat)
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("forks.py")],
            env=os.environ | backend.env,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.count("before the process forked") == 3
        sent = [name + end for name in "xyz" for end in ("", "'s child", " again")]
        unread = client.run("first").snapshot().unread
        assert [each.value for each in unread] == [[name] for name in [*sent, "parent"]]


OUTLIVES = """
import threading
from plait import SyncClient

def work():
    threading.main_thread().join()
    client.close()
    client.start("team/chat", id="late")

client = SyncClient()
client.runs()
threading.Thread(target=work).start()
"""


def test_a_thread_may_use_it_after_the_main_thread_has_ended(backend):
    env = os.environ | backend.env | {"PLAIT_LOG": backend.log.replace("127.0.0.1", "localhost")}
    with SyncClient(**backend.settings) as client:
        client.start(chat)
        done = subprocess.run([sys.executable, "-c", OUTLIVES], env=env, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        assert client.run("late").snapshot().seq == 1
