"""Leaving a runtime's block."""

import asyncio
import threading
from typing import TypedDict

from plait import END, START, Graph, Runtime
from tests.support.waiting import until


class State(TypedDict):
    receipt: str


async def test_a_drain_waits_for_the_late_result_of_a_thread(backend, client):
    graph, release = Graph("slow", State), threading.Event()

    @graph.tool(timeout="30ms")
    def pay(state):
        release.wait(30)
        return {"receipt": "late"}

    graph.chain(START, pay, END)
    runtime = await Runtime(graph, **backend.settings).__aenter__()
    run, worker = await runtime.start(graph, {"receipt": ""}), runtime._engine._worker
    assert (await run.settled(timeout=30)).status == "in_doubt"
    leaving = asyncio.create_task(runtime.__aexit__(None, None, None))
    await until(lambda: worker.draining)
    done, _ = await asyncio.wait([leaving], timeout=0.5)
    release.set()
    await leaving
    assert not done
    assert (await client.run(run.id).snapshot()).state == {"receipt": "late"}
