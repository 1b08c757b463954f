"""A process that cannot do its work says so, and nobody waits on it for ever."""

import asyncio
import subprocess
import sys

import pytest

from plait import tasks
from plait.cli.stopping import serve_until_stopped
from plait.client.session import session_of
from plait.health import Health
from plait.protocol.errors import Unavailable
from plait.store import sweeps
from tests.services.test_monitoring import embedded, probed
from tests.support.graphs import PATIENCE, serve, single
from tests.support.shell import Shell
from tests.support.waiting import until


class Fatal(BaseException):
    """No loop survives it."""


def raising(error):
    async def broken(*_):
        raise error

    return broken


async def answers(get, path, status):
    async def met():
        code, body = await get(path)
        return code == status and body

    return await until(met)


@embedded
async def test_readiness_follows_what_is_reported(backend):
    async with probed(runtime := serve(backend, single(lambda: None)[0])) as get:
        health = session_of(runtime).connection.health
        health.report("one", "no thread can start")
        health.report("two", "the log refuses writes")
        assert await get("/readyz") == (503, "no thread can start; the log refuses writes")
        assert await get("/healthz") == (200, "ok")
        health.clear("one")
        assert await get("/readyz") == (503, "the log refuses writes")
        health.clear("two")
        assert await get("/readyz") == (200, "ok")


@embedded
async def test_a_loop_that_keeps_failing_is_not_ready_until_it_works(backend, monkeypatch):
    async with probed(serve(backend, single(lambda: None)[0])) as get:
        with monkeypatch.context() as patched:
            patched.setattr(sweeps, "survey", raising(KeyError("a secret")))
            assert await answers(get, "/readyz", 503) == "the sweeper keeps failing with KeyError"
        await answers(get, "/readyz", 200)


async def test_a_loop_that_goes_back_to_waiting_has_recovered(monkeypatch):
    monkeypatch.setattr(tasks, "_FAILURES", 2)
    monkeypatch.setattr(tasks, "_RECOVERED_AFTER", 0.01)
    health, owner, mended = Health(), tasks.Tasks(), False

    async def turn():
        if not mended:
            raise KeyError
        await asyncio.Event().wait()

    owner.answer_to(health, "it")
    owner.keep(tasks.forever(turn))
    await until(lambda: health.problem)
    mended = True
    await until(lambda: not health.problem)
    await owner.cancel()
    assert health.death is None


@embedded
async def test_whoever_waits_on_a_runtime_hears_that_an_actor_has_died(backend, monkeypatch):
    graph, _ = single(lambda: None)

    async def follow(run):
        return [event async for event in run.follow()]

    async with serve(backend, graph, roles=["router"]) as runtime:
        run, health = await runtime.start(graph), session_of(runtime).connection.health
        waits = [run.result(), run.settled(), follow(run)]
        waiting = [
            *map(asyncio.create_task, [*waits, serve_until_stopped(health, asyncio.Event())])
        ]
        monkeypatch.setattr(sweeps, "survey", raising(Fatal()))
        for each in (*waiting, run.result()):
            with pytest.raises(Unavailable, match="an actor has died"):
                await asyncio.wait_for(each, PATIENCE)


DYING = """
from typing import TypedDict
from plait import END, START, Graph
from plait.store.watcher import Watcher

graph = Graph("g", TypedDict("S", {"n": int}, total=False))
graph.chain(START, graph.compute(lambda: None, name="work"), END)

async def poll(_):
    raise BaseException("no loop survives this")

Watcher.poll = poll
"""


@pytest.mark.parametrize("arguments", ["worker app.py", "serve --port 0"])
def test_a_service_whose_actor_dies_ends_with_an_error(tmp_path, arguments):
    Shell(tmp_path).write("app.py", DYING)
    command = [
        sys.executable,
        "-c",
        "import app, runpy; runpy.run_module('plait', run_name='__main__')",
    ]
    done = subprocess.run(
        command + arguments.split(), cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert done.returncode
    assert "no loop survives this" in done.stderr
    assert "cannot go on: an actor has died" in done.stderr
