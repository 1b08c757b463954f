"""A graph as one step of another."""

import asyncio

import pytest

from plait import END, START, AmbiguousWait, Fail, Graph, NotWaiting, RunFailed
from tests.support.graphs import PATIENCE, State, logged, note, reaches, serve, settle, single
from tests.support.waiting import until


def notes(state: State):
    return {"notes": state.notes}


def above(child: Graph, levels: int = 1, **options) -> Graph:
    for level in range(levels):
        parent = Graph(f"above{level}", State)
        parent.child("sub", child, **{"output": notes, **options})
        parent.chain(START, "sub", END)
        child = parent
    return child


def asking(**options) -> Graph:
    graph = Graph("asking", State)
    graph.wait("ask", into="notes", ask=lambda s: s.text, **options)
    graph.chain(START, "ask", END)
    return graph


def mapped(child: Graph, items: str, **options) -> Graph:
    graph = Graph("mapped", State)
    graph.child("sub", child, input=lambda _, item: {"text": item}, output=notes)
    graph.map(START, over=lambda _: list(items), to="sub", join=END, **options)
    graph.edge("sub", END)
    return graph


async def statuses(runtime) -> list[str]:
    return [info.status for info in sorted(await runtime.runs(), key=lambda info: info.id)]


async def test_a_parent_gets_only_what_output_gives(backend):
    child, _ = single(lambda s: {"notes": [s.text], "count": 5}, "compute")
    graph = above(child, 2, input=lambda s: {"text": s.text + "!"})
    async with serve(backend, graph) as runtime:
        run, ended = await settle(runtime, graph, {"text": "hi", "notes": ["mine"]})
        assert (ended.status, ended.path) == ("completed", ["sub"])
        assert await run.result() == State(text="hi", notes=["mine", "hi!!"])
        assert await statuses(runtime) == ["completed"] * 3


async def test_a_grandchilds_wait_is_answered_through_the_top(backend):
    graph = above(asking(), 2)
    async with serve(backend, graph) as runtime:
        run, parked = await settle(runtime, graph)
        assert (parked.status, [wait.name for wait in parked.waits]) == ("waiting", ["ask"])
        await run.signal("ask", ["yes"], id="click")
        assert (await run.result(PATIENCE)).notes == ["yes"]
        await run.signal("ask", ["yes"], id="click")
        with pytest.raises(NotWaiting):
            await run.signal("ask", ["again"])


async def test_children_of_a_map_are_answered_by_step_and_join_in_order(backend):
    graph = mapped(asking(), "abc")
    async with serve(backend, graph) as runtime:
        run, parked = await settle(runtime, graph)
        with pytest.raises(AmbiguousWait):
            await run.signal("ask", ["which?"])
        for wait in sorted(parked.waits, key=lambda wait: wait.question, reverse=True):
            await run.signal("ask", [wait.question], step=wait.step)
        assert (await run.result(PATIENCE)).notes == ["a", "b", "c"]


async def test_an_answer_for_one_child_is_not_spent_on_the_next(backend):
    graph = mapped(asking(), "ab", concurrency=1)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.signal("ask", ["a"])
        assert [wait.question for wait in (await run.settled(PATIENCE)).waits] == ["b"]
        with pytest.raises(AmbiguousWait):
            await run.signal("ask", ["a"])


async def test_a_race_cancels_the_children_that_lose(backend):
    graph = mapped(above(asking(), input=lambda s: {"text": s.text}), "ab", first=True)
    async with serve(backend, graph) as runtime:
        run, parked = await settle(runtime, graph)
        [step] = [wait.step for wait in parked.waits if wait.question == "b"]
        await run.signal("ask", ["b"], step=step)
        assert (await run.result(PATIENCE)).notes == ["b"]
        assert await statuses(runtime) == ["completed", *["cancelled"] * 2, *["completed"] * 2]


async def test_a_grandchilds_doubt_is_resolved_through_the_top(backend):
    keys = []

    def pay(state, ctx):
        keys.append(ctx.key)
        raise ConnectionError("no reply")

    graph = above(single(pay)[0], 2)
    async with serve(backend, graph) as runtime:
        run, parked = await settle(runtime, graph)
        [doubt] = parked.doubts
        assert parked.status == "in_doubt"
        await run.resolve(doubt.id, happened=True, patch={"notes": ["paid"]})
        assert (await run.result(PATIENCE)).notes == ["paid"]
        assert keys == [doubt.key]


async def test_retry_takes_up_the_grandchilds_own_run(backend):
    keys = []
    child = Graph("child", State)

    @child.tool
    def flaky(state, ctx):
        keys.append(ctx.key)
        if len(keys) < 3:
            raise Fail("closed")

    child.chain(START, note(child, "first"), flaky, END)
    graph = above(child, 2)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        for _ in range(2):
            with pytest.raises(RunFailed, match="closed"):
                await run.result(PATIENCE)
            await run.retry()
        assert (await run.result(PATIENCE)).notes == ["first"]
        assert keys == [keys[0]] * 3


async def test_a_failure_holds_a_sibling_child_until_the_retry(backend):
    graph, broken = Graph("siblings", State), [True]
    graph.child("sub", asking(), output=notes)
    graph.wait("go")

    @graph.compute
    def check():
        assert not broken

    graph.fork(START, to=["sub", "go"], join=END)
    graph.chain("go", check, END)
    graph.edge("sub", END)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.signal("go")
        assert (await run.settled(PATIENCE)).status == "failed"
        assert await statuses(runtime) == ["failed", "paused"]
        broken.clear()
        await run.retry()
        await run.signal("ask", ["yes"])
        assert (await run.result(PATIENCE)).notes == ["yes"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"input": lambda: {"txet": ""}}, "txet"),
        ({"output": lambda: {"nots": []}}, "nots"),
        ({"input": lambda: {"text": "fail"}}, "refused"),
    ],
)
async def test_what_goes_wrong_in_a_child_goes_to_on_error(backend, options, error):
    def work(state):
        assert state.text != "fail", "refused"

    graph = above(single(work, "compute")[0], on_error="handle", **options)
    graph.edge(graph.compute(lambda _, ctx: {"text": ctx.error}, name="handle"), END)
    async with serve(backend, graph) as runtime:
        assert error in (await (await runtime.start(graph)).result(PATIENCE)).text


async def test_pause_resume_and_cancel_reach_every_descendant(backend):
    graph = mapped(above(asking()), "ab")
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.pause()
        assert await statuses(runtime) == ["paused"] * 5
        await run.resume()
        assert len((await run.settled(PATIENCE)).waits) == 2
        assert await statuses(runtime) == ["waiting"] * 5
        await run.cancel()
        assert await statuses(runtime) == ["cancelled"] * 5
        assert (await run.snapshot()).waits == []


async def test_cancelling_a_child_fails_its_step(backend):
    graph = above(asking())
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        await runtime.run((await logged(run, "child"))[0].data["run"]).cancel()
        with pytest.raises(RunFailed, match="is cancelled"):
            await run.result(PATIENCE)


async def test_a_cancelled_childs_doubt_still_shows(backend):
    began, release = asyncio.Event(), asyncio.Event()

    async def pay():
        began.set()
        await release.wait()
        raise ConnectionError

    graph = above(single(pay)[0], 2)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await until(began.is_set)
        await run.cancel()
        release.set()
        assert (await reaches(run, lambda s: s.doubts)).status == "cancelled"
        await run.resolve(happened=True)
        assert (await run.snapshot()).doubts == []


async def test_a_child_that_ended_is_collected_by_the_next_runtime(backend):
    graph = above(asking())
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
    async with serve(backend, graph, roles=["router"]) as runtime:
        run = runtime.run(run.id)
        await run.signal("ask", ["once"])
        await runtime.run((await logged(run, "child"))[0].data["run"]).result(PATIENCE)
        assert await statuses(runtime) == ["running", "completed"]
    async with serve(backend, graph) as runtime:
        assert (await runtime.run(run.id).result(PATIENCE)).notes == ["once"]


async def test_a_childs_mailbox_and_timer_work_through_the_parent(backend):
    child = asking(mailbox=True)
    napper = Graph("napper", State)
    napper.child("sub", child, output=notes)
    napper.chain(START, napper.sleep("nap", 0.01), "sub", END)
    graph = above(napper)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await reaches(run, lambda s: [wait.kind for wait in s.waits] == ["mailbox"])
        await run.signal("ask", ["hello"], id="m1")
        assert (await run.result(PATIENCE)).notes == ["hello"]
        await run.signal("ask", ["hello"], id="m1")
