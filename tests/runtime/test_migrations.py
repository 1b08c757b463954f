from typing import Annotated

import pytest
from pydantic import BaseModel

from plait import END, START, Conflict, Graph, append
from plait.dispatch.consumer import Job
from plait.graph.graph import programs_of
from plait.protocol.diff import diff
from plait.protocol.messages import Command
from plait.protocol.patches import apply
from plait.store.fold_cache import LATEST
from tests.support.graphs import State, logged, note, serve, settle
from tests.support.waiting import until


class Newer(BaseModel):
    title: str
    remarks: Annotated[list[str], append] = []
    approved: bool = False
    region: str = "eu"


def upgrade(old):
    return {"title": old["text"], "remarks": old["notes"], "approved": old["approved"]}


def versions():
    old, new = Graph("desk", State), Graph("desk", Newer, version="2")
    old.chain(START, old.wait("approval", into="approved"), note(old, "old"), END)
    new.compute(lambda: {"remarks": ["new"]}, name="finish")
    new.chain(START, new.wait("review", into="approved"), "finish", END)
    return old, new


async def test_versions_run_side_by_side(backend):
    old, new = versions()
    async with serve(backend, old) as first, serve(backend, new) as second:
        one, _ = await settle(first, old)
        two, _ = await settle(second, new, {"title": "t"})
        await second.run(one.id).signal("approval", True)
        await first.run(two.id).signal("review", True)
        assert ((await one.result()).notes, (await two.result()).remarks) == (["old"], ["new"])


async def test_a_parked_run_moves_with_renamed_nodes_and_a_new_state(backend):
    old, new = versions()
    async with serve(backend, old) as runtime:
        parked, _ = await settle(runtime, old, {"text": "t", "notes": ["n"]})
    async with serve(backend, new) as runtime:
        run = runtime.run(parked.id)
        before = await run.events()
        with pytest.raises(Conflict, match="'approval'"):
            await run.migrate(new, state=upgrade)
        with pytest.raises(Conflict, match="does not fit"):
            await run.migrate(new, rename={"approval": "review"})
        with pytest.raises(Conflict, match="raised KeyError"):
            await run.migrate(new, rename={"approval": "review"}, state=lambda s: s["nothing"])
        await run.migrate(new, rename={"approval": "review"}, state=upgrade, dry_run=True)
        assert await run.events() == before

        await run.migrate(new, rename={"approval": "review"}, state=upgrade, by="ops")
        snapshot = await run.snapshot()
        assert (snapshot.status, snapshot.version) == ("waiting", "2")
        assert (await logged(run, "migration"))[0].payload["by"] == "ops"
        await run.signal("review", True)
        assert await run.result() == Newer(title="t", remarks=["n", "new"], approved=True)
        assert (await run.snapshot(at=len(before))).state["text"] == "t"
        with pytest.raises(Conflict, match="ended"):
            await run.migrate(new)


async def test_strands_unread_signals_and_undos_move_too(backend):
    undone = []

    def build(state, version, field):
        graph = Graph("desk", state, version=version)
        book = graph.tool(lambda: {field: ["booked"]}, name="book")
        book.undo(lambda s: undone.append(getattr(s, field)))
        graph.compute(lambda: {field: ["a"]}, name="a")
        graph.wait("approval", into="approved")
        graph.wait("inbox", into=field, mailbox=True)
        graph.edge(START, book)
        graph.fork(book, to=["a", "approval"], join="inbox")
        graph.edge("a", "inbox")
        graph.chain("approval", "inbox", "inbox")
        return graph

    old, new = build(State, "1", "notes"), build(Newer, "2", "remarks")
    async with serve(backend, old) as runtime:
        parked, _ = await settle(runtime, old)
        await parked.signal("inbox", ["mail"])
    async with serve(backend, new) as runtime:
        run = await runtime.run(parked.id).migrate(new, state=upgrade)
        await run.signal("approval", True)
        assert (await run.settled()).state["remarks"] == ["booked", "a", "mail"]
        await run.cancel(undo=True)
        assert (await run.settled()).status == "cancelled"
    assert undone == [["booked"]]


@pytest.mark.parametrize(
    ("op", "before", "after", "written"),
    [
        ("append", [1], [1, 2], ["append", "f", [2]]),
        ("append", [1], [2], ["replace", "f", [2]]),
        ("merge", {"a": 1}, {"a": 1, "b": None}, ["merge", "f", {"b": None}]),
        ("merge", {"a": 1}, {}, ["replace", "f", {}]),
        ("add", "1.10", "3.30", ["add", "f", "2.20"]),
        ("replace", 1, True, ["replace", "f", True]),
    ],
)
def test_a_difference_uses_the_reducer_where_it_can(op, before, after, written):
    patch = diff({"f": before}, {"f": after}, {"f": op})
    assert patch == [written]
    assert apply({"f": before}, [patch]) == {"f": after}


async def test_the_old_code_cannot_take_a_step_of_a_run_that_has_moved(backend):
    paid = []

    def build(version):
        graph = Graph("desk", State, version=version)
        graph.chain(START, graph.tool(lambda: paid.append(version), name="pay"), END)
        return graph

    old, new = build("1"), build("2")
    async with serve(backend, old, roles=["router"]) as router:
        run = await router.start(old)
        await until(lambda: logged(run, "decision"))
        await run.migrate(new)
    async with serve(backend, old, roles=["tool"]) as stale:
        command = Command(run.id, LATEST, "1", 1, "pay", "run")
        await stale._engine._worker.handle(programs_of([old])[0], Job(command, lambda: None))
    async with serve(backend, new) as runtime:
        await runtime.run(run.id).result()
    assert paid == ["2"]
