import pytest

from plait import END, START, Client, Graph
from plait.admin.doctor import examine_all
from plait.client.session import session_of
from plait.store.database import Script
from tests.support.graphs import State, note, serve, settle
from tests.support.shell import Shell


@pytest.fixture
async def parked(backend):
    graph = Graph("desk", State)
    graph.chain(START, note(graph, "first"), graph.wait("approval", timeout="1d"), END)
    async with serve(backend, graph) as runtime:
        await settle(runtime, graph)


async def damage(backend, sql):
    def change():
        yield Script(sql)

    async with Client(**backend.settings) as client:
        log = session_of(client).store
        assert await examine_all(log) == []
        await log.database.transact(change)
        return " ".join(finding.problem for finding in await examine_all(log))


@pytest.mark.parametrize(
    ("sql", "found"),
    [
        ("UPDATE plait.runs SET status = 'completed'", "its row differs"),
        ("DELETE FROM plait.runs", "no row"),
        ("DELETE FROM plait.events", "no event"),
        ("DELETE FROM plait.steps", "steps' rows"),
        ("UPDATE plait.steps SET wake = NULL", "no sweeper would find it"),
        ("DELETE FROM plait.events WHERE seq = 3", "does not follow"),
        ("UPDATE plait.events SET payload = envelope WHERE seq = 4", "its digest"),
    ],
)
async def test_damage_is_found(backend, parked, sql, found):
    assert found in await damage(backend, sql)


async def test_the_command_exits_with_1_on_a_fault(backend, parked, tmp_path):
    shell = Shell(tmp_path, backend.env)
    assert shell.json("plait doctor") == {"runs": 1, "findings": []}
    await damage(backend, "DELETE FROM plait.steps")
    assert "Faults: 1" in shell("plait doctor", exits=1).stdout
