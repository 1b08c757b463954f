-- The queries that SQLite needs in a form of its own.

-- name: insert_events
INSERT INTO plait.events VALUES ($1, $2, $3, $4, $5)

-- name: insert_runs
INSERT INTO plait.runs VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)

-- name: update_runs
UPDATE plait.runs SET version = $3, status = $4, line = $6, sent = $7, wake = $8, data = $9
WHERE id = $1

-- name: upsert_steps
INSERT OR REPLACE INTO plait.steps VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)

-- name: delete_steps
DELETE FROM plait.steps WHERE ref = $1

-- name: read_tails
WITH wanted AS MATERIALIZED (
    SELECT max(run) AS run, max(after) AS after FROM (
        SELECT key, value AS run, NULL AS after FROM json_each($1)
        UNION ALL SELECT key, NULL, value FROM json_each($2)
    ) GROUP BY key
), page AS MATERIALIZED (
    SELECT run, after, (
        SELECT max(seq) FROM (
            SELECT seq, sum(length(envelope) + length(payload))
                OVER (ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS earlier
            FROM plait.events WHERE run = wanted.run AND seq > after AND seq <= after + $3
        ) WHERE coalesce(earlier, 0) < $4
    ) AS last FROM wanted
)
SELECT events.run, seq, envelope, payload
FROM page CROSS JOIN plait.events AS events
WHERE events.run = page.run AND seq > after AND seq <= last
ORDER BY events.run, seq

-- name: save_checkpoint
INSERT INTO plait.checkpoints VALUES ($1, $2, $3)
ON CONFLICT (run) DO UPDATE SET seq = excluded.seq, data = excluded.data WHERE seq < excluded.seq

-- name: await_keyring_readers
-- The write lock has done so.
SELECT 1

-- name: is_unchanged
SELECT clock() FROM plait.runs, plait.keyring WHERE id = $1 AND data = $2 AND needed = ''
