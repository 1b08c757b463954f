import pytest

from plait import END, START, Conflict, Graph, InvalidValue
from tests.support.chains import check_chain
from tests.support.graphs import State, logged, note, serve, settle


def desk(keys):
    graph = Graph("desk", State)

    @graph.tool
    def pay(state, ctx):
        keys.append(ctx.key)
        return {"notes": [f"paid {state.text}"]}

    graph.wait("approval", into="approved")
    graph.edge(START, note(graph, "assess"))
    graph.edge("assess", "approval", when=lambda s: s.text == "large")
    graph.edge("assess", pay)
    graph.chain("approval", pay, END)
    return graph


async def test_a_fork_sees_only_the_history_before_it_and_its_own_updates(backend):
    graph = desk(keys := [])
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, {"text": "old"}, labels={"team": "x"})
        await run.result()
        before = await run.events()
        at = (await logged(run, "outcome"))[0].seq
        fork = await run.fork(at=at, patch={"text": "new"}, by="ops")
        assert (await fork.result()).notes == ["assess", "paid new"]
        assert await run.events() == before
        assert len(set(keys)) == 2
        check_chain(await fork.events())
        assert [event.data["run"] for event in await logged(fork, "fork")] == [run.id]
        assert len(await runtime.runs(labels={"team": "x"})) == 2


async def test_a_patch_can_send_the_fork_down_another_edge(backend):
    graph = desk(keys := [])
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        fork = await run.fork(at=(await logged(run, "outcome"))[0].seq, patch={"text": "large"})
        assert [wait.name for wait in (await fork.settled()).waits] == ["approval"]
        assert len(keys) == 1


async def test_a_run_can_be_forked_after_any_event_before_its_end(backend):
    graph = desk([])
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph, {"text": "large"})
        await run.signal("approval", True)
        state, last = await run.result(), (await run.snapshot()).seq
        for at in range(1, last):
            fork = await run.fork(at=at)
            if (await fork.settled()).waits:
                await fork.signal("approval", True)
            assert await fork.result() == state
        with pytest.raises(Conflict, match="had ended"):
            await run.fork(at=last)
        with pytest.raises(Conflict, match="exists"):
            await run.fork(at=1, id=run.id)
        with pytest.raises(InvalidValue, match="txet"):
            await run.fork(at=1, patch={"txet": ""})


async def test_a_fork_among_strands_and_children_finishes_alike(backend):
    child, graph = Graph("child", State), Graph("parent", State)
    child.chain(START, note(child, "inner"), END)
    graph.child("b", child, output=lambda s: {"notes": s.notes})
    graph.fork(START, to=[note(graph, "a"), "b"], join=END)
    graph.edge("a", END)
    graph.edge("b", END)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        forks = [await run.fork(at=at) for at in range(1, snapshot.seq)]
        assert {tuple((await fork.result(30)).notes) for fork in forks} == {("a", "inner")}
