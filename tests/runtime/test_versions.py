"""Old runs under new code: they go on, or stay whole and say why."""

import pytest
from pydantic import BaseModel, create_model

from plait import END, START, Client, Graph
from tests.support.graphs import State, note, reaches, serve, settle


@pytest.fixture(autouse=True)
def quick_recheck(monkeypatch):
    monkeypatch.setattr("plait.store.changes.STALL_RECHECK", 0.2)


def release(state=State, last="last", version="1", **options):
    graph = Graph("app", state, version=version)
    graph.chain(START, graph.wait("ask", into="approved"), note(graph, last, **options), END)
    return graph


async def answered(backend, graph, **options):
    """The id of a run that `graph` parked, and that was answered while nothing ran."""
    async with serve(backend, graph, **options) as runtime:
        run, _ = await settle(runtime, graph)
    async with Client(**backend.settings) as client:
        await client.run(run.id).signal("ask", True)
    return run.id


async def queued(backend, graph):
    """The id of a run whose last step is scheduled, and has not been claimed."""
    async with serve(backend, graph, roles=["router", "wait"]) as runtime:
        run, parked = await settle(runtime, graph)
        await run.signal("ask", True)
        await reaches(run, lambda now: now.seq == parked.seq + 2)
    return run.id


class Retyped(State):
    text: int = 0


class Narrowed(BaseModel):
    notes: list[str] = []
    approved: bool = False


@pytest.mark.parametrize("park", [answered, queued])
async def test_a_defaulted_field_may_be_added(backend, park):
    id = await park(backend, release())
    async with serve(backend, release(create_model("New", __base__=State, extra=(int, 7)))) as new:
        assert (await new.run(id).result(30)).extra == 7
        assert (await new.run(id).snapshot()).state["extra"] == 7


async def test_a_queued_step_follows_its_node_to_another_pool(backend):
    id = await queued(backend, release())
    async with serve(backend, release(pool="other"), lease=1) as runtime:
        assert (await runtime.run(id).result(30)).notes == ["last"]


@pytest.mark.parametrize(
    ("park", "change", "why"),
    [
        (queued, {"last": "renamed"}, "'last'"),
        (queued, {"state": Retyped}, "text"),
        (answered, {"state": Narrowed}, "schema"),
    ],
    ids=["node removed", "field retyped", "field removed"],
)
async def test_a_run_stalls_whole_and_goes_on_when_fitting_code_returns(backend, park, change, why):
    id = await park(backend, release())
    async with Client(**backend.settings) as client:
        run, misfit = client.run(id), release(**change)
        before = await run.snapshot()
        async with serve(backend, misfit) as runtime:
            stalled = await reaches(run, lambda now: now.stalled)
            assert (await settle(runtime, misfit))[1].status == "waiting"
        assert why in stalled.stalled and stalled.state == before.state
        async with serve(backend, release()):
            assert (await run.result(30))["notes"] == ["last"]
        assert (await run.snapshot()).stalled is None


async def test_a_run_is_pinned_to_its_version(backend):
    id, second = await answered(backend, release()), release(last="new", version="2")
    async with serve(backend, second) as runtime:
        new, _ = await settle(runtime, "app")
        await new.signal("ask", True)
        assert (await new.result(30)).notes == ["new"]
        assert (await runtime.run(id).snapshot()).path == ["ask"]
    async with serve(backend, release(), second) as runtime:
        assert (await runtime.run(id).result(30)).notes == ["last"]


async def test_a_parked_run_reaches_a_node_and_a_field_that_were_added(backend):
    async with serve(backend, old := release()) as runtime:
        run, _ = await settle(runtime, old)
    graph = Graph("app", create_model("New", __base__=State, extra=(int, 7)))
    graph.chain(START, graph.wait("ask", into="approved"), graph.wait("more", into="extra"), END)
    async with serve(backend, graph) as runtime:
        run = runtime.run(run.id)
        await run.signal("ask", True)
        assert (await run.settled(30)).waits[0].name == "more"
        await run.signal("more", 8)
        assert (await run.result(30)).extra == 8
