"""Replay, diff, blame and the narrator, on real runs."""

import asyncio
from typing import Annotated

import pytest
from pydantic import BaseModel

from plait import END, START, Graph, InvalidValue, PlaitError, Runtime, append, local, merge
from plait.audit.against import against
from plait.audit.blame import blame
from plait.audit.compare import compare
from plait.audit.narrator import Narrator
from plait.audit.records.export import export_lines
from plait.audit.records.file_source import FileSource
from plait.audit.records.source import LogSource
from plait.audit.replay import Replay
from plait.audit.wording import by_text
from plait.client.session import session_of
from plait.graph.graph import programs_of
from plait.protocol.events import pack_payload
from tests.support.chains import forge
from tests.support.graphs import PATIENCE, reaches, settle
from tests.support.shell import Shell


class Order(BaseModel):
    amount: int = 0
    notes: Annotated[list[str], append] = []
    tags: Annotated[dict[str, int], merge] = {}
    scratch: Annotated[str, local] = ""


@pytest.fixture
def serve(tmp_path):
    return lambda *graphs: Runtime(*graphs, log=f"sqlite:///{tmp_path / 'plait.db'}", drain=1)


def source(run):
    return LogSource(session_of(run).store, run.id)


async def exported(run, path, **options):
    path.write_text("".join([line async for line in export_lines(source(run), **options)]))
    return FileSource(path)


async def fates(run, field, at=None):
    found = await blame(source(run), field, at)
    return [(write.by or write.node or write.how, write.fate) for write in found.writes]


def order(when=lambda s: s.amount > 100, over=lambda s: ["a", "b"], each="pack", **options):
    graph = Graph("order", Order, **options)
    graph.compute(lambda: {"amount": 120, "tags": {"a": 1}}, name="assess")
    graph.compute(lambda: {"tags": {"a": 2}}, name="review")
    graph.compute(lambda s, ctx: {"notes": [ctx.item], "scratch": ctx.item}, name=each)
    graph.edge(START, "assess")
    graph.edge("assess", "review", when=when)
    graph.edge("assess", END)
    graph.map("review", over=over, to=each, join=END, concurrency=1)
    graph.edge(each, END)
    return graph


def asking(name="ask", **options):
    graph = Graph("asking", Order, **options)
    graph.wait(name, into="amount")
    graph.chain(START, name, END)
    return graph


def parent_of(child):
    graph = Graph("parent", Order)
    graph.chain(START, graph.child("inner", child), END)
    return graph


async def differences(run, graph):
    verdicts = await against(source(run), programs_of([graph]))
    assert all(verdict.compared and not verdict.skipped for verdict in verdicts)
    return [verdict.difference for verdict in verdicts if verdict.difference]


async def test_a_file_replays_as_its_log_does_with_the_waits_of_children(serve, tmp_path):
    async with serve(graph := parent_of(asking())) as runtime:
        run, parked = await settle(runtime, graph)
        await run.signal("ask", 5)
        await run.result(PATIENCE)
        file = await exported(run, tmp_path / "run.jsonl")
        assert await Replay(file).snapshot() == await run.snapshot()
    assert parked.waits and await Replay(file, at=parked.seq).snapshot() == parked
    for at in 0, 999:
        with pytest.raises(InvalidValue, match="events 1 to"):
            await Replay(file, at=at).snapshot()


@pytest.mark.parametrize("flaw", ["chain", "content"])
async def test_a_bad_event_is_named(flaw):
    data = {"graph": "g", "version": "1", "shape": "s", "nonce": "n"}
    payload = pack_payload({"input": {}, "defaults": {}}, b"")
    first = forge("r", 1, "start", 1.0, "me", None, None, None, data, payload, b"")
    type, link = ("pause", b"wrong") if flaw == "chain" else ("decision", first.hash)

    class Two:
        run = "r"

        async def events(self, run):
            yield first
            yield forge("r", 2, type, 1.0, "me", None, None, None, {}, b"", link)

    with pytest.raises(PlaitError, match="Event 2 of run 'r' is damaged"):
        await Replay(Two()).snapshot()


async def test_without_payloads_the_path_reads_and_the_rest_says_so(serve, tmp_path):
    async with serve(graph := order()) as runtime:
        run, whole = await settle(runtime, graph)
        file = await exported(run, tmp_path / "bare.jsonl", payloads=False)
    walk = Replay(file)
    assert "started [erased]" in [line.text async for line in walk.lines()]
    bare = await walk.snapshot()
    assert (bare.path, bare.state, bare.erased) == (whole.path, {}, True)
    assert compare(whole, bare).state is None
    assert "erased" in (await against(file, programs_of([graph])))[0].skipped
    with pytest.raises(PlaitError, match="erased"):
        await blame(file, "amount")


async def test_blame_and_diff_follow_joins_and_forks(serve):
    async with serve(graph := order()) as runtime:
        run, end = await settle(runtime, graph, {"notes": ["given"]})
        assert await fates(run, "notes") == [("input", "stands"), *[("pack", "stands")] * 2]
        assert await fates(run, "scratch") == [("default", "stands"), *[("pack", "local")] * 2]
        assert (await fates(run, "tags"))[1:] == [("assess", "replaced"), ("review", "stands")]
        packed = (await blame(source(run), "notes")).writes[1].seq
        assert (await fates(run, "notes", packed))[1:] == [("pack", "unjoined")]
        with pytest.raises(InvalidValue, match=r"It has: .*amount"):
            await blame(source(run), "amonut")

        fork = await run.fork(at=4, patch={"amount": 7}, by="ann")
        found = compare(end, await fork.settled(PATIENCE))
        assert (found.shared, found.paths) == (1, (["review", "pack", "pack"], []))
        changes = {change.field: change.sides for change in found.state}
        assert changes["amount"] == {"a": 120, "b": 7} and changes["notes[2]"] == {"a": "b"}
        assert changes["tags.a"] == {"a": 2, "b": 1} and compare(end, end).same
        assert (await fates(fork, "amount"))[1:] == [("assess", "replaced"), ("ann", "stands")]
        origins = [write.inherited_from for write in (await blame(source(fork), "amount")).writes]
        assert origins == [run.id, run.id, None]
        assert await differences(fork, graph) == []


async def test_blame_marks_the_loser_of_a_race(serve):
    graph = Graph("race", Order)
    graph.compute(lambda: {"amount": 1}, name="early")
    graph.wait("never", into="amount")
    graph.wait("winner", into="amount")
    graph.fork(START, to=["early", "winner"], join=END, first=True)
    graph.chain("early", "never", END)
    graph.edge("winner", END)
    async with serve(graph) as runtime:
        run, _ = await settle(runtime, graph)
        await run.signal("winner", 2, by="bo")
        await run.result(PATIENCE)
        assert (await fates(run, "amount"))[1:] == [("early", "lost_race"), ("bo", "stands")]
        assert await differences(run, graph) == []


async def test_blame_names_people_through_doubts_mail_edits_and_migrations(serve):
    def desk(version, inbox):
        graph = Graph("desk", Order, version=version)
        graph.tool(lambda: 1 / 0, name="pay")
        graph.wait(inbox, into="notes", mailbox=True)
        graph.wait("last", into="amount")
        graph.chain(START, "pay", inbox, "last", END)
        return graph

    async with serve(old := desk("1", "inbox"), new := desk("2", "mail")) as runtime:
        run, _ = await settle(runtime, old)
        await run.signal("inbox", ["one"], by="ann")
        await run.signal("inbox", ["two"], by="bo")
        await run.resolve(happened=True, patch={"amount": 1}, by="cy")
        await reaches(run, lambda now: [wait.name for wait in now.waits] == ["last"])
        await run.pause()
        await run.edit({"amount": 2}, by="di")
        cents = {"state": lambda s: s | {"amount": s["amount"] * 100}, "by": "ed"}
        await run.migrate(new, rename={"inbox": "mail"}, **cents)
        assert (await fates(run, "notes"))[1:] == [("ann", "stands"), ("bo", "unread")]
        authors = [("cy", "replaced"), ("di", "replaced"), ("ed", "stands")]
        assert (await fates(run, "amount"))[1:] == authors
        await run.resume()
        await run.signal("last", 3)
        await run.result(PATIENCE)
        [verdict] = await against(source(run), programs_of([new]))
        assert (verdict.difference, verdict.compared, verdict.left_out) == (None, 1, 3)
        assert await differences(run, old) == []


async def test_against_finds_the_first_decision_that_would_differ(serve):
    async with serve(graph := order()) as runtime:
        run, _ = await settle(runtime, graph)
        assert await differences(run, order(when=lambda s: s.amount > 110, version="2")) == []
        [found] = await differences(run, order(when=lambda s: s.amount > 200, each="box"))
        assert (found.seq, found.after, found.state["amount"]) == (5, "assess", 120)
        assert (found.taken.text, found.would.text) == ("go to review", "go to END")
        [found] = await differences(run, order(over=lambda s: ["a", "c"]))
        assert (found.taken.items, found.would.items) == (["a", "b"], ["a", "c"])
        [found] = await differences(run, order(when=lambda s: 1 / 0))
        assert found.would.text == "fail" and "ZeroDivisionError" in found.would.why
        [found] = await differences(run, order(each="box"))
        assert found.would.why == "the node 'pack' is gone"
        [found] = await differences(run, order(max_steps=1))
        assert "max_steps" in found.would.why


async def test_against_sees_mended_failures_and_children_and_runs_no_node(serve):
    calls = []

    def failing(**options):
        graph = Graph("failing", Order)
        graph.compute(lambda: calls.append(1) or 1 / 0, name="work", **options)
        graph.chain(START, "work", END)
        return graph

    graphs = order(when=lambda s: 1 / 0), failing(), parent_of(asking())
    async with serve(*graphs) as runtime:
        settled = await asyncio.gather(*(settle(runtime, graph) for graph in graphs))
        today = order(), failing(on_error=END), parent_of(asking("other"))
        ways = []
        for (run, _), old, new in zip(settled, graphs, today, strict=True):
            assert await differences(run, old) == []
            ways += [(each.taken.text, each.would.text) for each in await differences(run, new)]
    assert ways == [("fail", "go to review"), ("fail", "go to END"), ("go to ask", "go to other")]
    assert calls == [1]


def test_the_narrator_tells_custody_and_who_was_authenticated():
    def told(type, data, **said):
        fields = (1.0, "me", None, None, None, data, pack_payload(said, b""), b"")
        return [line.text for line in Narrator(None).tell(forge("r", 1, type, *fields))]

    erased = told("erasure", {}, by="ann", authenticated=True, reason="asked")
    assert erased == ["payloads erased by ann (authenticated) (asked)"]
    assert told("handover", {"to": "b"}, by="bo") == ["handed over to the log b by bo"]
    assert told("arrival", {"log": "a", "taken_back": True}) == ["taken back into the log a"]
    assert "forced" in told("arrival", {"log": "b", "forced": True})[0]
    assert "sealed as in doubt" in told("seal", {"status": "in_doubt", "key": "00"})[0]
    assert told("seal", {"ignored": True}) == []
    assert by_text({"by": "bo (authenticated)"}) == ' by "bo (authenticated)"'
    assert by_text({"by": "bo", "reason": "authenticated"}) == ' by bo ("authenticated")'


async def test_the_commands(serve, tmp_path):
    async with serve(graph := asking()) as runtime:
        run = await runtime.start(graph, id="a")
        await run.settled(PATIENCE)
        await run.signal("ask", 5, by="ann")
        await run.result(PATIENCE)
        await exported(run, tmp_path / "a.jsonl")
    shell = Shell(tmp_path)
    shell.write(
        "app.py",
        """
        from pydantic import create_model
        from plait import END, START, Graph
        graph = Graph("asking", create_model("Order", amount=(int, 0), notes=(list, []),
                                             tags=(dict, {}), scratch=(str, "")), version="2")
        graph.wait("ask", into="amount")
        graph.edge(START, "ask")
        graph.edge("ask", "ask", when=lambda s: s.amount < 10)
        graph.edge("ask", END)
        """,
    )
    report = shell("plait replay --against app.py --status completed", exits=1).stdout
    assert "recorded: go to END" in report and "today:    go to ask" in report
    assert "no run matches" in shell("plait replay --against app.py --label a=b", exits=2).stderr
    assert shell.json("plait diff a@1 a.jsonl")["state"] == [{"field": "amount", "a": 0, "b": 5}]
    for file in tmp_path.glob("plait.db*"):
        file.unlink()
    assert "answered by ann" in shell("plait blame a.jsonl amount").stdout
    assert not list(tmp_path.glob("plait.db*"))
