"""The hook that hears of questions."""

import asyncio
from dataclasses import replace

import httpx
import pytest

from plait import END, START, Client, Context, Graph, InvalidGraph, Runtime, Wait
from plait.agents import Approval, ScriptedModel, agent, tool
from plait.client.session import session_of
from plait.store.tokens import Tokens
from plait.testing import sandbox
from plait.web.app import create_app
from tests.support.graphs import PATIENCE, State, logged, reaches, results, serve, settle
from tests.support.waiting import until


def asking(name="ask", **options) -> Graph:
    graph = Graph(name, State)
    graph.wait("approval", into="approved", ask=lambda s: f"{s.text}?", **options)
    graph.chain(START, "approval", END)
    return graph


def above(child: Graph, name: str) -> Graph:
    graph = Graph(name, State)
    graph.child("inner", child, output=lambda s: {"approved": s.approved})
    graph.chain(START, "inner", END)
    return graph


def listen(graph: Graph) -> list[Wait]:
    heard = []
    graph.on_wait(lambda state, ctx: heard.append(ctx.wait), name="tell")
    return heard


async def test_each_question_is_told_once_and_no_sleep_or_mailbox_is(backend):
    graph = Graph("all", State)

    @graph.flow
    async def flow(state, ctx):
        await ctx.sleep(0)
        await ctx.ask("sure", {"amount": 5}, answer=bool, allow="finance")

    graph.wait("approval", into="approved", ask="Go?", timeout="1h", key="k")
    graph.wait("inbox", into="notes", mailbox=True)
    graph.chain(START, graph.sleep("nap", 0), "approval", "inbox", flow, END)
    heard, waits = listen(graph), []
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        for value in (True, ["hello"], True):
            [wait] = (await run.settled(PATIENCE)).waits
            waits += [wait] * (wait.kind == "question")
            assert heard == waits
            await run.signal(wait.name, value, step=wait.step, roles="finance")
        await run.result(PATIENCE)
        assert [wait.name for wait in heard] == ["approval", "sure"]


async def test_every_graph_above_a_question_hears_of_it_under_its_own_step(backend):
    graphs = [asking(allow="finance")]
    for depth in range(5):
        graphs.append(above(graphs[-1], f"level{depth}"))
    top, middle = listen(graphs[-1]), listen(graphs[3])
    async with serve(backend, graphs[-1]) as runtime:
        run, snapshot = await settle(runtime, graphs[-1])
        assert top == snapshot.waits
        assert middle == [replace(top[0], step="1::1::1::1")]
        await run.signal("approval", True, step=top[0].step, roles="finance")
        assert (await run.result(PATIENCE)).approved


@pytest.mark.parametrize("gained", [True, False], ids=["gained", "lost"])
async def test_a_parent_that_is_parked_through_a_deploy_follows_the_new_code(backend, gained):
    def deploy(hook: bool) -> tuple[Graph, list[Wait]]:
        child = Graph("twice", State)
        waits = [child.wait(name, into="approved") for name in ("first", "second")]
        child.chain(START, *waits, END)
        graph = above(child, "parent")
        return graph, listen(graph) if hook else []

    graph, _ = deploy(not gained)
    async with serve(backend, graph) as runtime:
        await (await runtime.start(graph, id="parked")).settled(PATIENCE)
    graph, heard = deploy(gained)
    async with serve(backend, graph) as runtime:
        await (run := runtime.run("parked")).signal("first", True)
        [wait] = (await run.settled(PATIENCE)).waits
        assert (wait.name, heard) == ("second", [wait] * gained)
        await run.signal("second", True)
        await run.result(PATIENCE)


async def test_nobody_is_told_of_a_question_that_an_early_signal_answers(backend):
    graph = asking(key="k")
    heard = listen(graph)
    async with Client(**backend.settings) as client:
        run = await client.start(graph)
        await run.signal("approval", True, key="k")
    async with serve(backend, graph) as runtime:
        assert (await runtime.run(run.id).result(PATIENCE)).approved
        assert (heard, await logged(runtime.run(run.id), "notice")) == ([], [])


async def test_an_escalation_in_a_child_is_a_new_question():
    graph = Graph("top", State)
    approval = Approval(allow="finance", escalate_after="1h", escalate_to="boss")
    graph.child("inner", approving(approval), input=lambda s: {"prompt": "Refund me."})
    graph.chain(START, "inner", END)
    heard = listen(graph)
    async with sandbox(graph) as runtime:
        run, first = await settle(runtime, graph)
        await runtime.skip("61m")
        second = await reaches(run, lambda s: [w.name for w in s.waits] == ["escalation"])
        await run.settled(PATIENCE)
    assert heard == first.waits + second.waits
    assert [wait.allow for wait in heard] == [["finance"], ["boss"]]


async def test_a_hook_that_hangs_or_fails_does_not_touch_the_run(backend):
    graph, began, go = asking(), asyncio.Event(), asyncio.Event()

    @graph.on_wait(attempts=2, backoff=0.001)
    async def tell():
        began.set()
        await go.wait()
        raise ConnectionError("the mail server is down")

    alarms = []
    graph.on_failure(lambda: alarms.append(1), name="alarm")
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        await began.wait()
        await run.signal("approval", True)
        assert (await run.result(PATIENCE)).approved
        go.set()

        async def given_up():
            return any(
                m["do"] == "close" for e in await logged(run, "decision") for m in e.data["moves"]
            )

        await until(given_up)
        assert await results(run) == ["error", "error"]
        snapshot = await run.snapshot()
        assert (snapshot.status, snapshot.error, alarms) == ("completed", None, [])


def approving(approval: Approval) -> Graph:
    @tool(approval=approval)
    async def refund(amount: int) -> str:
        """Pay money back."""
        return "Refunded."

    return agent("support", ScriptedModel([("refund", {"amount": 5}), "Done."]), tools=[refund])


def asking_in_a_flow() -> Graph:
    graph = Graph("ask", State)

    @graph.flow
    async def decide(state, ctx):
        return {"approved": await ctx.ask("approval", "Go?", answer=bool, allow="finance")}

    graph.chain(START, decide, END)
    return graph


@pytest.mark.parametrize("kind", ["child", "child's flow", "child's own hook", "agent"])
async def test_an_approver_answers_through_the_link_that_the_hook_sends(backend, kind):
    sent = []
    if kind != "agent":
        child = asking(allow="finance") if kind == "child" else asking_in_a_flow()
        graph, input = above(child, "top"), {}

        @(child if kind == "child's own hook" else graph).on_wait
        def send_from_a_thread(state, ctx):
            sent.append(ctx.link("desk", base_url="http://plait.test/"))
    else:
        graph, input = approving(Approval(allow="finance")), {"prompt": "Refund me."}

        @graph.on_wait
        async def send(state, ctx):
            sent.append(await ctx.link("desk", base_url="http://plait.test", expires_in="1h"))

    async with serve(backend, graph) as runtime:
        await Tokens(session_of(runtime).store.database).create("desk", ["answer"], ["finance"])
        run, _ = await settle(runtime, graph, input)
        [link], site = sent, httpx.ASGITransport(create_app(runtime))
        async with httpx.AsyncClient(
            transport=site, headers={"origin": "http://plait.test"}
        ) as web:
            assert "Approved." in (await web.post(link, data={"approve": "true"})).text
            assert "is closed" in (await web.get(link)).text
        result = await run.result(PATIENCE)
        assert result.answer == "Done." if kind == "agent" else result.approved
        assert not any(link[-20:].encode() in event.payload_bytes for event in await run.events())


@pytest.mark.parametrize(
    ("token", "why"), [("nobody", "token in force"), ("reader", "scope"), ("clerk", "roles")]
)
async def test_a_link_that_could_not_answer_is_refused_in_the_trace(tmp_path, token, why):
    graph = asking(allow="finance")
    graph.on_wait(lambda state, ctx: ctx.link(token), name="tell", attempts=1)
    async with Runtime(graph, log=f"sqlite:///{tmp_path / 'plait.db'}") as runtime:
        tokens = Tokens(session_of(runtime).store.database)
        await tokens.create("reader", ["read"], ["finance"])
        await tokens.create("clerk", ["answer"])
        run, snapshot = await settle(runtime, graph)
        assert snapshot.status == "waiting"
        assert why in (await logged(run, "outcome"))[0].payload["error"]


def test_mistakes_are_refused():
    graph = asking()
    with pytest.raises(InvalidGraph, match="on_error"):
        graph.on_wait(lambda: None, name="tell", on_error=END)
    with pytest.raises(InvalidGraph, match="Remove read_only"):
        graph.on_wait(lambda: None, name="tell", read_only=False)
    listen(graph)
    with pytest.raises(InvalidGraph, match="already"):
        listen(graph)
    with pytest.raises(InvalidGraph, match="on_wait"):
        Context().link("desk")
