"""What a program can do through `Admin`."""

import pytest

from plait import END, START, Client, Conflict, Graph, InvalidValue, UnknownRun
from plait.admin import Admin
from tests.support.graphs import PATIENCE, State, serve


def asking(wait="approval") -> Graph:
    graph = Graph("asking", State)
    graph.wait(wait, into="approved")
    graph.chain(START, wait, END)
    return graph


async def parked(runtime, id):
    run = await runtime.start("asking", id=id)
    await run.settled(PATIENCE)
    return run


async def test_a_run_is_handed_over_taken_back_and_imported(backend, tmp_path):
    other, file = f"sqlite:///{tmp_path}/other.db", tmp_path / "a.jsonl"
    async with serve(backend, asking()) as runtime:
        admin, run = Admin(runtime), await parked(runtime, "a")
        file.write_text("mine")
        with pytest.raises(InvalidValue, match="not an export"):
            await admin.hand_over("a", to=other, file=file)
        with pytest.raises(InvalidValue, match="URL of the other log"):
            await admin.hand_over("a", to=None, file=file)
        file.unlink()
        await admin.hand_over("a", to=other, file=file)
        await admin.take_back("a", by="ada")
        assert (await run.events())[-1].payload["by"] == "ada"
        await admin.hand_over("a", to=other, file=str(file), namespace="there")
        with pytest.raises(Conflict, match="handed over"):
            await run.signal("approval", True)
    async with Client(log=other, namespace="there") as client:
        first, second = [await Admin(client).import_run(file) for _ in range(2)]
    assert (first.run, first.status) == ("a", "waiting")
    assert (first.imported, second.imported) == (True, False)


async def test_only_what_has_ended_is_erased_and_pruned(backend, tmp_path):
    async with serve(backend, asking()) as runtime:
        admin, ended = Admin(runtime), await parked(runtime, "ended")
        await parked(runtime, "live")
        await ended.signal("approval", True)
        await ended.result(PATIENCE)
        with pytest.raises(InvalidValue, match="either runs or labels"):
            await admin.erase("ended", labels={"k": "v"})
        with pytest.raises(UnknownRun):
            await admin.erase("ended", "typo")
        assert (await admin.erase(labels={})).erased == []
        assert not (await ended.snapshot()).erased
        done = await admin.erase("ended", "live")
        assert (done.erased, done.live) == (["ended"], ["live"])
        assert await admin.prune("1h") == 0
        assert await admin.prune(0, archive=str(tmp_path / "old")) == 1
        assert [run.id for run in await runtime.runs()] == ["live"]
    assert len(list((tmp_path / "old").iterdir())) == 1


async def test_status_and_the_deploy_check(backend):
    async with serve(backend, asking()) as runtime:
        admin = Admin(runtime)
        await parked(runtime, "a")
        assert [each.graph for each in (await admin.status()).versions] == ["asking"]
        assert (await admin.check(asking())).stranded == []
        [stranded] = (await admin.check(asking("review"))).stranded
        assert (stranded.id, stranded.status) == ("a", "waiting")
        assert "approval" in stranded.reason
        assert (await admin.check(asking("review"), keep=[stranded.version])).checked == 0
        with pytest.raises(InvalidValue, match="the graphs"):
            await admin.check()


async def test_arguments_of_the_wrong_kind_are_refused(tmp_path):
    other, file = f"sqlite:///{tmp_path}/other.db", tmp_path / "a.jsonl"
    async with Client(log=f"sqlite:///{tmp_path}/log.db") as client:
        admin = Admin(client)
        for name, call in [
            ("force", lambda: admin.import_run(file, force="false")),
            ("file", lambda: admin.import_run(None)),
            ("file", lambda: admin.hand_over("a", to=other, file=3)),
            ("namespace", lambda: admin.hand_over("a", to=other, file=file, namespace="")),
            ("archive", lambda: admin.prune(0, archive="")),
            ("keep", lambda: admin.check(asking(), keep=[1])),
            ("keep", lambda: admin.check(asking(), keep=None)),
        ]:
            with pytest.raises(InvalidValue, match=f"{name} must be"):
                await call()
