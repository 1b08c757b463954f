"""With 100,000 rows, listings and inboxes are read from indexes."""

import re

from plait import Client
from plait.client import inbox
from plait.client.session import session_of
from plait.store.database import execute

NUMBERS = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)"
FILL = [
    f"""INSERT INTO plait.runs (id, graph, version, status, created, line, sent, data) {NUMBERS}
    SELECT 'r' || i, CASE i % 997 WHEN 0 THEN 'rare' ELSE 'usual' END, '1',
    CASE i % 991 WHEN 0 THEN 'failed' ELSE 'completed' END, i, '', false, '' FROM n""",
    "INSERT INTO plait.labels SELECT id, 'customer', id FROM plait.runs",
    """INSERT INTO plait.steps (ref, line, sent, queue, attention, since, data)
    SELECT id || '::1', '', false, '', CASE status WHEN 'failed' THEN 'doubt' ELSE 'answer' END,
    created, data FROM plait.runs""",
]


async def test_listings_and_inboxes_use_indexes(backend, monkeypatch):
    sqlite = backend.name == "embedded"
    async with Client(log=backend.log, namespace=backend.namespace) as client:
        log = session_of(client).store
        database, fetch, plans = log.database, log.database.fetch, []
        analyze = [] if sqlite else ["ANALYZE plait.runs, plait.labels, plait.steps"]
        for number, sql in enumerate(FILL + analyze):
            database._queries[f"fill{number}"] = database._adapt(sql)
            await execute(database, f"fill{number}")

        async def explain(name, *args, **where):
            verb = "EXPLAIN QUERY PLAN" if sqlite else "EXPLAIN"
            database._queries["explain"] = f"{verb} {database._queries[name]}"
            plans.append("\n".join(row[-1] for row in await fetch("explain", *args, **where)))
            return []

        monkeypatch.setattr(database, "fetch", explain)
        for index, filters in [
            ("runs_by_time", {}),
            ("runs_by_time", {"before": (50_000.0, "r"), "since": 10_000.0}),
            ("runs_by_status", {"status": "failed"}),
            ("runs_by_status", {"status": "failed", "before": (50_000.0, "r")}),
            ("runs_by_graph", {"graph": "rare"}),
            ("runs_by_tenant", {"tenant": "acme"}),
            ("labels_by_value", {"labels": {"customer": "r7"}}),
        ]:
            await log.find_runs(51, **filters)
            assert index in plans[-1], plans[-1]
        for kind in "answer", "doubt":
            plans.clear()
            await inbox.page(session_of(client), kind, (50_000.0, "r"), 50)
            assert "steps_attention" in plans[0], plans[0]
            assert not re.search("Seq Scan|TEMP B-TREE", plans[0])
