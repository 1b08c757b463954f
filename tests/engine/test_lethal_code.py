"""One run's code kills, blocks or freezes its process, and a supervisor starts another."""

import asyncio
import signal
from pathlib import Path

import pytest

from plait import RunFailed
from plait.machine.recovery import MAX_DEATHS
from tests.engine import lethal_app as app
from tests.engine.ledger import lines, start
from tests.support.graphs import logged
from tests.support.processes import Workers
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def workers(backend, tmp_path):
    with Workers(Path(app.__file__), tmp_path, backend.env | {"PLAIT_LEASE": "2"}) as workers:
        yield workers


async def supervise(workers, graph, done, **options):
    """Replace the worker whenever it dies, until `done`. Returns how many have died."""

    async def restart_or_finish():
        if not workers.started or not workers.started[-1].alive:
            workers.fork(graph=graph, **options)
        return await done()

    await until(restart_or_finish, timeout=200)
    return len(workers.started) - 1


async def stall_of(run):
    return (await run.snapshot()).stalled


async def test_a_body_that_kills_is_found_and_spares_later_tools(client, workers, tmp_path):
    others = await start(client, app.body, 12)
    deadly = await client.start(app.body, {"harm": "kill"})

    async def failed():
        if len(workers.started) > 1 and len(others) < 12 + 4 * len(workers.started):
            others.append(await client.start(app.body, {}))
        return (await deadly.snapshot()).status == "failed"

    assert await supervise(workers, "body", failed, concurrency=64) == MAX_DEATHS
    with pytest.raises(RunFailed, match="parse: it kills or freezes its process"):
        await deadly.result()
    first = {(await logged(deadly, "claim"))[0].actor}
    for run in others:
        if (await run.settled(timeout=60)).status != "completed":
            assert {claim.actor for claim in await logged(run, "claim")} == first
    assert len(set(lines(tmp_path))) == len(lines(tmp_path)) >= len(others) - 12


@pytest.mark.parametrize(
    ("graph", "named"),
    [
        ("edge", "the condition from START to 'pay' (harmful in lethal_app.py"),
        ("after", "the condition from 'pay' to END (harmful in lethal_app.py"),
        ("sleep", "its deadline (<lambda> in lethal_app.py"),
        ("validator", "a validator or default of Checked"),
    ],
)
async def test_routing_code_that_kills_stalls_its_run(client, workers, tmp_path, graph, named):
    await workers.fork(graph=graph).ready()
    deadly = await client.start(graph, {"harm": "kill"}, id="deadly")
    assert await supervise(workers, graph, lambda: stall_of(deadly)) <= 5
    assert named in await stall_of(deadly)
    [line] = await until(lambda: workers.started[-1].logged("this code does not fit a run"))
    assert line["run"] == "deadly"
    await (await client.start(graph, {}, id="other")).result(timeout=60)
    (tmp_path / "mended").touch()
    await deadly.retry()
    await deadly.result(timeout=60)
    assert lines(tmp_path) == ["deadly", "other"]


@pytest.mark.parametrize("backend", ["embedded"], indirect=True)
async def test_routing_code_that_blocks_stalls_its_run_which_can_be_cancelled(client, workers):
    workers.env["PLAIT_LEASE"] = "1"
    deadly = await client.start(app.edge, {"harm": "block"}, id="deadly")
    assert await supervise(workers, "edge", lambda: stall_of(deadly)) <= 5
    assert any('"run": "deadly"' in each.output.read_text() for each in workers.started[:-1])
    await deadly.cancel()
    await until(lambda: logged(deadly, "decision"))
    await (await client.start(app.edge, {})).result(timeout=60)
    assert workers.started[-1].alive


async def test_a_worker_whose_gil_is_held_ends_itself_and_says_where(client, workers):
    worker = await workers.start(graph="body")
    await client.start(app.body, {"harm": "freeze"})
    assert await worker.exit_code() == 1
    said = worker.output.read_text()
    assert "lethal_app.py" in said and "in do\n" in said and "raise PLAIT_LEASE" in said


@pytest.mark.parametrize("backend", ["distributed"], indirect=True)
async def test_a_stopped_worker_does_not_pay_when_it_is_continued(client, workers, tmp_path):
    stopped = await workers.start("tool", graph="bank")
    await workers.start("router", graph="bank")
    run = await client.start(app.bank, {"gated": True}, id="r")
    await until(lambda: lines(tmp_path, "begun"))
    stopped.process.send_signal(signal.SIGSTOP)
    (tmp_path / "gate").touch()
    workers.spawn("tool", graph="bank")
    await run.result(timeout=60)
    stopped.process.send_signal(signal.SIGCONT)
    assert await stopped.exit_code() != 0
    assert lines(tmp_path) == ["r"]


@pytest.mark.parametrize("backend", ["embedded"], indirect=True)
async def test_an_outage_of_the_log_does_not_end_a_worker(client, workers, tmp_path, own_postgres):
    workers.env |= {"PLAIT_LOG": own_postgres.url, "PLAIT_LEASE": "1"}
    worker = await workers.start(graph="bank")
    await asyncio.to_thread(own_postgres.stop)
    await asyncio.sleep(3)  # the outage itself: three leases
    assert worker.alive
