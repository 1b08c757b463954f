"""The hot queries use their indexes."""

import re

import pytest

from plait.store.changes import Writes
from plait.store.database import Script
from plait.store.postgres.database import _columns

IDS = ["r"]
SEND = ["q", False, 1.0, 10]
# Each query's arguments, and the indexes that it needs. A table's name is its primary key.
READS = {
    "read_runs": ([IDS], "runs"),
    "read_rows": ([IDS, IDS], "runs steps"),
    "read_step_ranges": ([IDS], "steps"),
    "read_tails": ([IDS, [0], 10, 1000], "events"),
    "read_checkpoints": ([IDS], "checkpoints"),
    "read_descendants": (["r"], "runs"),
    "survey_lines": ([IDS, 1.0], "steps_due runs_due"),
    "measure_steps": (["q", 10], "steps_due"),
    "measure_runs": (["q", 10], "runs_due"),
    "crowded_lanes": ([], "steps_due"),
    "recent_chunk_heads": ([1.0], "chunks_by_time"),
    "holders": ([], "steps_held steps_lingering"),
    "held_by": (["w"], "steps_held steps_lingering"),
}
IN_TRANSACTIONS = {
    "lock_runs": ([IDS], "runs"),
    "read_runs": READS["read_runs"],
    "read_steps_and_time": ([IDS], "steps"),
    "read_step_ranges": READS["read_step_ranges"],
    "find_landed": ([IDS, [1]], "events"),
    "read_marks": ([IDS], "marks"),
    "send_steps": (SEND, "steps_due steps"),
    "send_runs": (SEND, "runs_due runs"),
    "lines_of_steps": (["q 1", "q 2", 10], "steps_due"),
    "lines_of_runs": (["q 1", "q 2", 10], "runs_due"),
    "lock_due_steps": (["q", 1.0, 10], "steps_due"),
    "lock_due_runs": (["q", 1.0, 10], "runs_due"),
    "mark_resent": ([IDS], "steps"),
}
ROWS_READ = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
LARGE = "(runs|steps|events|marks|checkpoints)"


async def sqlite_faults(database):
    connection, faults = database._connections[1], {}
    for name, (args, indexes) in (READS | IN_TRANSACTIONS).items():
        values = ["[]" if isinstance(arg, list) else arg for arg in args]
        rows = connection.execute(f"EXPLAIN QUERY PLAN {database._queries[name]}", values)
        plan = "\n".join(row[3] for row in rows)
        used = [rf"INDEX \w+_{index}(_1)?\b" for index in indexes.split()]
        scans = re.search(rf"SCAN \w*{LARGE}\b(?! USING (COVERING )?INDEX \w+_(held|lin))", plan)
        if scans or not all(re.search(index, plan) for index in used):
            faults[name] = plan
    return faults


GROW = """
INSERT INTO plait.events SELECT n, 1, n, '', '' FROM generate_series(1, 30000) AS n;
INSERT INTO plait.runs SELECT run, 'g', '1', 'waiting', token, 'q', false, NULL, ''
FROM plait.events;
INSERT INTO plait.steps (ref, line, sent, wake, queue, holder, lingerer, data)
SELECT run, 'q', true, token, 'q', NULL, NULL, '' FROM plait.events;
INSERT INTO plait.checkpoints SELECT run, 1, '' FROM plait.events;
INSERT INTO plait.marks SELECT run FROM plait.events
"""


def script(sql):
    yield Script(sql)


async def postgres_faults(database, stage):
    """A stage's statements are prepared once, so that they keep their plans as the log's do."""
    faults = {}
    async with database._connection() as connection:

        async def explain(name, args, indexes):
            statement = f"{stage}_{name}"
            if statement not in prepared:
                await connection.execute(f"PREPARE {statement} AS {database._queries[name]}")
            arguments = f"({', '.join(['NULL'] * len(args))})" if args else ""
            query = await connection.prepare(f"EXPLAIN EXECUTE {statement}{arguments}")
            plan = "\n".join(row[0] for row in await query.fetch())
            used = [rf"(using|Index Scan on) {index}(_pkey)?\b" for index in indexes.split()]
            # A walk through a whole primary key is a scan by another name.
            whole = re.search(rf"using {LARGE}_pkey .*$(?!\n *Index Cond)", plan, re.MULTILINE)
            scans = whole or re.search(rf"Seq Scan on {LARGE}\b", plan)
            if scans or not all(re.search(index, plan) for index in used):
                faults[name] = plan

        prepared = {row[0] for row in await connection.fetch("TABLE pg_prepared_statements")}
        generic = "BEGIN; SET LOCAL plan_cache_mode = force_generic_plan"
        await connection.execute(generic if stage == "read" else database._begin)
        for name, (args, indexes) in (READS if stage == "read" else IN_TRANSACTIONS).items():
            await explain(name, args, indexes)
        await connection.execute("ROLLBACK")
    return faults


def assert_none(faults):
    assert not faults, "\n\n".join(f"{name}\n{plan}" for name, plan in faults.items())


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
async def test_sqlite(log):
    assert_none(await sqlite_faults(log.database))


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
@pytest.mark.parametrize("stage", ["read", "write"])
async def test_postgres_gives_up_the_plans_it_made_for_empty_tables(log, monkeypatch, stage):
    database = log.database
    analyze = "ANALYZE plait.runs, plait.steps, plait.events, plait.checkpoints"
    await database.transact(lambda: script(analyze))  # as autovacuum does to a quiet log
    assert await postgres_faults(database, stage)
    await database.transact(lambda: script(GROW))
    monkeypatch.setattr("plait.store.postgres.database.PLAN_LIFE", 0.0)
    assert_none(await postgres_faults(database, stage))


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
async def test_postgres_writes_without_reading_other_rows(log):
    database = log.database
    await database.transact(lambda: script(GROW))
    run = ("7", "g", "1", "running", 0.0, "q", False, None, b"")
    step = ("7", "q", False, None, "q", None, None, None, None, b"")
    writes = Writes([("7", 2, 0, b"", b"")], [], [run], [step], [("8",)])
    async with database._connection() as connection, connection.transaction():
        before = await connection.fetchval(ROWS_READ)
        args = [*_columns(writes), ["7"], [b""], log.now(), 60]
        assert await connection.fetch(database._queries["swap"], *args)
        assert 0 < await connection.fetchval(ROWS_READ) - before < 20


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
async def test_postgres_surveys_a_backlog_without_reading_it(log):
    """Where most rows match, a planner expects a scan to find one at once, for any line."""
    backlog = "UPDATE plait.runs SET sent = true, wake = created; ANALYZE plait.runs, plait.steps"
    await log.database.transact(lambda: script(f"{GROW}; {backlog}"))
    async with log.database._connection() as connection, connection.transaction():
        before = await connection.fetchval(ROWS_READ)
        found = await connection.fetch(log.database._queries["survey_lines"], ["q", "idle"], 1.0)
        assert [(bool(row[2]), bool(row[3])) for row in found] == [(False, True), (False, False)]
        assert await connection.fetchval(ROWS_READ) - before < 20


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
@pytest.mark.parametrize("table", ["steps", "runs"])
async def test_postgres_measures_a_sudden_backlog_without_reading_it(log, table):
    """Its statistics are from before the burst, so it expects fewer rows than the limit."""
    burst = f"UPDATE plait.{table} SET line = 'q 3', sent = false, wake = 1"
    await log.database.transact(lambda: script(f"{GROW}; {burst}"))
    async with log.database._connection() as connection, connection.transaction():
        before = await connection.fetchval(ROWS_READ)
        found = await connection.fetchrow(log.database._queries[f"measure_{table}"], "q", 1000)
        assert tuple(found) == (0, 1000, "q 3", "q 3")
        assert await connection.fetchval(ROWS_READ) - before < 1100
