"""Workers die in mid-work, and nobody resumes anything."""

import signal

import pytest

from plait.client.session import session_of
from tests.engine import app
from tests.engine.ledger import assert_paid_once, lines, results, start
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(300)


async def kill_in_mid_work(workers, graph, concurrency, times=15):
    for number in range(times):
        worker = workers.fork(graph=graph, concurrency=concurrency, HANG_AT=str(3 + number % 2))
        await until((workers.folder / f"hung-{worker.process.pid}").exists, timeout=60)
        worker.kill()


async def test_with_reconcile_no_line_is_written_twice_and_none_is_missing(
    client, workers, tmp_path
):
    runs = await start(client, app.reconciled, 20)
    await kill_in_mid_work(workers, "reconciled", concurrency=4)
    workers.spawn(graph="reconciled")
    await assert_paid_once(tmp_path, runs)
    found = await results(runs)
    assert found.count("lost") >= 15 and "not_done" in found


async def test_without_reconcile_interrupted_steps_are_in_doubt(client, workers, tmp_path):
    runs = await start(client, app.plain, 20)
    await kill_in_mid_work(workers, "plain", concurrency=1)
    workers.spawn(graph="plain")
    snapshots = [await run.settled(timeout=60) for run in runs]
    assert sorted(each.status for each in snapshots) == ["completed"] * 5 + ["in_doubt"] * 15
    paid = lines(tmp_path)
    assert len(paid) == len(set(paid))

    answers = []
    for run, snapshot in zip(runs, snapshots, strict=True):
        for doubt in snapshot.doubts:
            answers.append(f"{run.id} {len(snapshot.path) + 1}" in paid)
            await run.resolve(doubt.id, happened=answers[-1])
    assert set(answers) == {True, False}
    await assert_paid_once(tmp_path, runs)


async def test_a_frozen_worker_reports_late_and_its_tool_is_not_repeated(client, workers, tmp_path):
    [run] = await start(client, app.single, 1, gated="1")
    workers.spawn("router", graph="single")
    workers.spawn("tool", graph="single", flags=["--no-fence"])
    await until(lambda: lines(tmp_path, "at-gate"), timeout=60)
    frozen = workers.started[1].process
    database = session_of(client).store.database

    def freeze():  # inside a transaction, so that on SQLite it is not frozen holding the lock
        frozen.send_signal(signal.SIGSTOP)
        yield from ()

    await database.transact(freeze)
    assert (await run.settled(timeout=60)).status == "in_doubt"
    (tmp_path / "gate").touch()
    frozen.send_signal(signal.SIGCONT)
    await run.result(timeout=60)
    await assert_paid_once(tmp_path, [run], [1])
