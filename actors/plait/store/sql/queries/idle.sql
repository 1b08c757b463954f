-- name: recent_chunk_heads
-- The upper bound excludes nothing. Without it, a planner may prefer a scan to the index.
SELECT NULL, NULL, NULL, NULL, NULL, clock()
UNION ALL
SELECT run, claim, step, turn, max(last), NULL FROM plait.chunks
WHERE written > $1 AND written < 1e18 AND last >= 0 GROUP BY run, claim, step, turn

-- name: list_live_token_names
SELECT name FROM plait.tokens WHERE revoked IS NULL

-- name: list_unused_queues
SELECT name, due <= clock() AND held < clock() FROM plait.unused_queues ORDER BY due, name

-- name: schedule_queue_removals
INSERT INTO plait.unused_queues
SELECT value, clock() + $2, 0 FROM unnest($1::text[]) AS wanted(value) WHERE true ORDER BY value
ON CONFLICT (name) DO NOTHING

-- name: cancel_queue_removals
DELETE FROM plait.unused_queues WHERE name IN (
    SELECT name FROM plait.unused_queues WHERE name = ANY($1) AND held < clock()
    FOR UPDATE SKIP LOCKED
)

-- name: hold_queue_removal
-- With $3, even before it is due.
UPDATE plait.unused_queues SET held = clock() + $2
WHERE name = $1 AND held < clock() AND (due <= clock() OR $3) RETURNING name

-- name: release_queue_removal
UPDATE plait.unused_queues SET held = 0, due = clock() + $2 WHERE name = $1
