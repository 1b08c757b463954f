-- Written for PostgreSQL. sqlite.py adapts them, and sqlite.sql holds the few that it cannot.
-- `plait.` stands for the namespace, and `clock()` for the log's time in seconds.

-- name: migration_level
SELECT coalesce(max(number), 0) FROM plait.migrations

-- name: create_migrations
CREATE TABLE IF NOT EXISTS plait.migrations (number integer PRIMARY KEY)

-- name: note_migration
INSERT INTO plait.migrations VALUES ($1)

-- name: lock_runs
-- Always in one order, so that two batches cannot deadlock.
SELECT data FROM plait.runs WHERE id = ANY($1) ORDER BY id FOR UPDATE

-- name: read_runs
SELECT data FROM plait.runs WHERE id = ANY($1)

-- name: read_steps_and_time
SELECT NULL, NULL, clock(), (SELECT needed FROM plait.keyring)
UNION ALL
SELECT ref, data, NULL, NULL FROM plait.steps WHERE ref = ANY($1)

-- name: read_step_ranges
SELECT ref, data
FROM unnest($1::text[]) AS wanted(value)
CROSS JOIN plait.steps
WHERE ref > wanted.value || '::' AND ref < wanted.value || ':;'

-- name: find_landed
-- Only after a commit of unknown result, so it has no index of its own.
SELECT token, run, seq, envelope, payload FROM plait.events
WHERE run = ANY($1) AND token = ANY($2) ORDER BY run, seq

-- name: read_marks
SELECT ref FROM plait.marks WHERE ref = ANY($1)

-- name: lock_lanes
INSERT INTO plait.lanes (key)
SELECT value FROM unnest($1::text[]) AS wanted(value) WHERE true ORDER BY value
ON CONFLICT (key) DO UPDATE SET key = excluded.key
RETURNING key, data

-- name: update_lanes
UPDATE plait.lanes SET idle_from = $2, data = $3 WHERE key = $1

-- name: insert_marks
INSERT INTO plait.marks VALUES ($1)

-- name: insert_labels
INSERT INTO plait.labels VALUES ($1, $2, $3)

-- name: insert_restored
INSERT INTO plait.restored VALUES ($1) ON CONFLICT (run) DO NOTHING

-- name: delete_restored
DELETE FROM plait.restored WHERE run = $1

-- name: count_restored
SELECT count(*) FROM plait.restored

-- name: list_restored
SELECT data FROM plait.runs
WHERE id IN (SELECT run FROM plait.restored WHERE run > $1 ORDER BY run LIMIT $2) AND id > $1
ORDER BY id

-- name: is_restored
SELECT count(*) FROM plait.restored WHERE run = $1

-- name: list_uncompleted
SELECT data FROM plait.runs WHERE id > $1 AND status <> 'completed' ORDER BY id LIMIT $2

-- name: salt_ticks
UPDATE plait.ticks SET salt = $1, derived = true WHERE salt IS NULL

-- name: read_ticks
SELECT salt, marked_until, diverged_until FROM plait.ticks

-- name: mark_ticks
UPDATE plait.ticks
SET marked_until = clock(), diverged_until = CASE WHEN derived THEN diverged_until ELSE clock() END
RETURNING derived

-- name: clear_ticks
UPDATE plait.ticks SET marked_until = 0, diverged_until = 0

-- name: write
SELECT plait.write(
    $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17,
    $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32, $33, $34, $35
)

-- name: swap
SELECT clock(), plait.write(
    $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17,
    $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32, $33, $34, $35
) WHERE plait.lock_if_unchanged($36, $37, $38, $39)

-- name: read_rows
SELECT NULL, data, clock() FROM plait.runs WHERE id = ANY($1)
UNION ALL
SELECT ref, data, NULL FROM plait.steps WHERE ref = ANY($2)

-- name: read_tails
-- Of each run, up to $3 events, and none after the one that brings their bytes to $4.
SELECT tail.run, seq, envelope, payload
FROM unnest($1::text[], $2::bigint[]) AS wanted(run, after),
LATERAL (
    SELECT run, seq, envelope, payload, sum(length(envelope) + length(payload))
        OVER (ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS earlier
    FROM plait.events
    WHERE run = wanted.run AND seq > wanted.after AND seq <= wanted.after + $3 ORDER BY seq
) AS tail
WHERE coalesce(earlier, 0) < $4

-- name: read_checkpoints
SELECT run, data FROM plait.checkpoints WHERE run = ANY($1)

-- name: save_checkpoint
INSERT INTO plait.checkpoints VALUES ($1, $2, $3)
ON CONFLICT (run) DO UPDATE SET seq = excluded.seq, data = excluded.data
WHERE checkpoints.seq < excluded.seq

-- name: save_shape
INSERT INTO plait.shapes VALUES ($1, $2, $3, clock(), clock(), $4)
ON CONFLICT (fingerprint) DO UPDATE SET last_loaded = excluded.last_loaded

-- name: read_shape
SELECT data FROM plait.shapes WHERE fingerprint = $1

-- name: list_shapes
SELECT fingerprint, graph, version, first_loaded FROM plait.shapes ORDER BY last_loaded DESC

-- name: read_descendants
SELECT data FROM plait.runs WHERE id > $1 || '::' AND id < $1 || ':;' ORDER BY id

-- name: list_runs
-- {where} is made of fixed conditions; values are always parameters.
SELECT data FROM plait.runs AS runs WHERE {where} ORDER BY created DESC, id DESC LIMIT $1

-- name: read_time
SELECT clock()

-- name: survey_lines
-- For each queue: is anything due and unsent, anything sent and long unheard of, anything held back?
-- The order keeps it on the indexes. With EXISTS, a backlog makes the planner choose a scan.
SELECT value, clock(),
    (SELECT wake FROM plait.steps WHERE line = value AND sent = false AND wake IS NOT NULL
        ORDER BY wake LIMIT 1) <= clock()
    OR (SELECT wake FROM plait.runs WHERE line = value AND sent = false AND wake IS NOT NULL
        ORDER BY wake LIMIT 1) <= clock(),
    (SELECT wake FROM plait.steps WHERE line = value AND sent = true AND wake IS NOT NULL
        ORDER BY wake LIMIT 1) < clock() - $2
    OR (SELECT wake FROM plait.runs WHERE line = value AND sent = true AND wake IS NOT NULL
        ORDER BY wake LIMIT 1) < clock() - $2,
    (SELECT min(line) FROM plait.steps WHERE line > value || ' ' AND wake IS NOT NULL) < value || '!'
    OR (SELECT min(line) FROM plait.runs WHERE line > value || ' ' AND wake IS NOT NULL) < value || '!'
FROM unnest($1::text[]) AS wanted(value)

-- name: send_steps
-- The sweeper never waits for a lock, so it cannot deadlock with a batch.
UPDATE plait.steps SET line = queue, sent = true, wake = clock()
WHERE ref IN (
    SELECT ref FROM plait.steps WHERE line = $1 AND sent = $2 AND wake <= $3
    ORDER BY wake LIMIT $4 FOR UPDATE SKIP LOCKED
)
RETURNING ref, data

-- name: send_runs
UPDATE plait.runs SET line = split_part(line, ' ', 1), sent = true, wake = clock()
WHERE id IN (
    SELECT id FROM plait.runs WHERE line = $1 AND sent = $2 AND wake <= $3
    ORDER BY wake LIMIT $4 FOR UPDATE SKIP LOCKED
)
RETURNING id

-- name: mark_resent
UPDATE plait.steps SET wake = clock()
WHERE ref IN (SELECT ref FROM plait.steps WHERE ref = ANY($1) AND sent FOR UPDATE SKIP LOCKED)

-- name: crowded_lanes
-- Hops from one lane to the next through the index, however many steps wait in each.
WITH RECURSIVE crowded(key) AS (
    SELECT min(line) FROM plait.steps WHERE wake IS NOT NULL AND line > '#' AND line < '$'
    UNION ALL
    SELECT (SELECT min(line) FROM plait.steps WHERE wake IS NOT NULL AND line > key AND line < '$')
    FROM crowded WHERE key IS NOT NULL
)
SELECT crowded.key, data FROM crowded LEFT JOIN plait.lanes AS lanes ON lanes.key = crowded.key
WHERE crowded.key IS NOT NULL

-- name: forget_idle_lanes
DELETE FROM plait.lanes WHERE key IN (
    SELECT key FROM plait.lanes WHERE idle_from < clock() FOR UPDATE SKIP LOCKED
)

-- name: renew_lease
INSERT INTO plait.workers VALUES ($1, clock() + $2, $3)
ON CONFLICT (id) DO UPDATE SET lease = excluded.lease

-- name: retire_worker
DELETE FROM plait.workers WHERE id = $1

-- name: forget_old_workers
-- Not one with claims: without its row it would count as retired, and get no grace after an outage.
DELETE FROM plait.workers AS old WHERE lease < clock() - 3600
    AND NOT EXISTS (SELECT 1 FROM plait.steps WHERE holder = old.id)
    AND NOT EXISTS (SELECT 1 FROM plait.steps WHERE lingerer = old.id)

-- name: live_workers
SELECT id, data FROM plait.workers WHERE lease > clock()

-- name: holders
-- It hops too. A plain DISTINCT scans every parked step while the table has no statistics.
WITH RECURSIVE holding(id) AS (
    SELECT min(holder) FROM plait.steps WHERE holder IS NOT NULL
    UNION ALL
    SELECT (SELECT min(holder) FROM plait.steps WHERE holder > id) FROM holding WHERE id IS NOT NULL
), lingering(id) AS (
    SELECT min(lingerer) FROM plait.steps WHERE lingerer IS NOT NULL
    UNION ALL
    SELECT (SELECT min(lingerer) FROM plait.steps WHERE lingerer > id)
    FROM lingering WHERE id IS NOT NULL
)
SELECT held.id, lease, data, clock(), server_started(),
    (SELECT coalesce(max(lease), 0) FROM plait.workers WHERE lease < clock())
FROM (SELECT id FROM holding UNION SELECT id FROM lingering) AS held
LEFT JOIN plait.workers AS workers ON workers.id = held.id
WHERE held.id IS NOT NULL

-- name: held_by
SELECT ref, data FROM plait.steps WHERE holder = $1
UNION SELECT ref, data FROM plait.steps WHERE lingerer = $1

-- name: save_schedule
INSERT INTO plait.schedules VALUES ($1, $2, $3, $4, clock(), clock())
ON CONFLICT (graph, name, cron, tz) DO UPDATE SET last_loaded = excluded.last_loaded

-- name: list_schedules
SELECT graph, name, cron, tz FROM plait.schedules ORDER BY graph, name, last_loaded

-- name: read_schedule
SELECT reached, clock() FROM plait.schedules WHERE graph = $1 AND name = $2 AND cron = $3 AND tz = $4

-- name: advance_schedule
-- Under all the times it has had, so that going back to earlier ones finds nothing missed.
UPDATE plait.schedules SET reached = $3 WHERE graph = $1 AND name = $2 AND reached < $3

-- name: last_scheduled_run
-- Their ids sort by tick and have one length, which those of their children and forks exceed.
SELECT id, status FROM plait.runs WHERE id > $1 AND id < $2 AND length(id) = $3
ORDER BY id DESC LIMIT 1

-- name: read_steps
SELECT ref, data FROM plait.steps WHERE ref = ANY($1)

-- name: chunk_heads
SELECT run, claim, step, turn, max(last) FROM plait.chunks
WHERE (run = $1 AND claim >= $2) OR (run > $1 || '::' AND run < $1 || ':;')
GROUP BY run, claim, step, turn ORDER BY run, claim

-- name: read_chunks
SELECT written, data FROM plait.chunks WHERE run = $1 AND claim = $2 AND last > $3 ORDER BY last

-- name: forget_old_chunks
-- An attempt's chunks go together, and not while its step is claimed.
DELETE FROM plait.chunks WHERE (run, claim) IN (
    SELECT run, claim FROM plait.chunks AS old GROUP BY run, claim, step
    HAVING max(written) < clock() - $1 AND NOT EXISTS (
        SELECT 1 FROM plait.steps WHERE ref = old.run || '::' || old.step AND holder IS NOT NULL
    )
)

-- name: runs_with_events
SELECT run FROM plait.events WHERE run > $1 GROUP BY run ORDER BY run LIMIT 200

-- name: runs_without_events
SELECT id FROM plait.runs AS runs WHERE NOT EXISTS (SELECT 1 FROM plait.events WHERE run = runs.id)

-- name: last_event
SELECT max(seq) FROM plait.events WHERE run = $1

-- name: run_columns
SELECT graph, version, status, split_part(line, ' ', 1), wake, data FROM plait.runs WHERE id = $1

-- name: step_columns
SELECT ref, wake, queue, holder, lingerer, attention, since, data FROM plait.steps
WHERE ref > $1 || '::' AND ref < $1 || ':;'

-- name: lanes_and_holders
SELECT key, data FROM plait.lanes WHERE data IS NOT NULL
UNION ALL SELECT NULL, data FROM plait.steps WHERE holder IS NOT NULL OR lingerer IS NOT NULL

-- name: read_keyring
SELECT needed, retired FROM plait.keyring

-- name: lock_keyring
SELECT needed, retired FROM plait.keyring FOR UPDATE

-- name: write_keyring
UPDATE plait.keyring SET needed = $1, retired = $2

-- name: await_keyring_readers
-- It waits for every transaction that has read the keyring, at no cost to them.
LOCK TABLE plait.keyring IN ACCESS EXCLUSIVE MODE

-- name: scan_events
-- The scans give whole values if $2, and otherwise only their headers.
SELECT length(payload), CASE WHEN $2 THEN payload ELSE substr(payload, 1, 16) END, run, seq
FROM plait.events WHERE (run, seq) > ($3, $4) ORDER BY run, seq LIMIT $1

-- name: scan_checkpoints
SELECT length(data), CASE WHEN $2 THEN data ELSE substr(data, 1, 16) END, run
FROM plait.checkpoints WHERE run > $3 ORDER BY run LIMIT $1

-- name: scan_chunks
SELECT length(data), CASE WHEN $2 THEN data ELSE substr(data, 1, 16) END, run, claim, last
FROM plait.chunks WHERE (run, claim, last) > ($3, $4, $5) ORDER BY run, claim, last LIMIT $1

-- name: rewrite_events
-- Only if it is still as it was read, so nothing that was erased comes back.
UPDATE plait.events SET payload = $1 WHERE payload = $2 AND run = $3 AND seq = $4

-- name: rewrite_checkpoints
UPDATE plait.checkpoints SET data = $1 WHERE data = $2 AND run = $3

-- name: rewrite_chunks
UPDATE plait.chunks SET data = $1 WHERE data = $2 AND run = $3 AND claim = $4 AND last = $5

-- name: insert_forks
INSERT INTO plait.forks VALUES ($1, $2)

-- name: find_forks
SELECT DISTINCT run FROM plait.forks WHERE nonce = ANY($1)

-- name: find_labelled
SELECT run FROM plait.labels WHERE name = $1 AND value = $2

-- name: find_ended
SELECT created, id FROM plait.runs
WHERE status = $1 AND created < $2 AND (created, id) > ($3, $4) ORDER BY created, id LIMIT $5

-- name: erase_payloads
UPDATE plait.events SET payload = $2 WHERE run = ANY($1) AND length(payload) > 0

-- name: delete_checkpoints
DELETE FROM plait.checkpoints WHERE run = ANY($1)

-- name: delete_labels
DELETE FROM plait.labels WHERE run = ANY($1)

-- name: delete_chunks
DELETE FROM plait.chunks WHERE run = ANY($1)

-- name: delete_events
DELETE FROM plait.events WHERE run = ANY($1)

-- name: delete_forks
DELETE FROM plait.forks WHERE run = ANY($1)

-- name: delete_runs
DELETE FROM plait.runs WHERE id = ANY($1)

-- name: delete_marks_under
DELETE FROM plait.marks WHERE ref > $1 || '::' AND ref < $1 || ':;'

-- name: delete_steps_under
DELETE FROM plait.steps WHERE ref > $1 || '::' AND ref < $1 || ':;'

-- name: import_shape
-- As if loaded long ago, so that new runs do not take it for the graph's current shape.
INSERT INTO plait.shapes VALUES ($1, $2, $3, 0, 0, $4) ON CONFLICT (fingerprint) DO NOTHING

-- name: read_envelope
SELECT envelope FROM plait.events WHERE run = $1 AND seq = $2

-- name: identify
INSERT INTO plait.identity VALUES (1, $1) ON CONFLICT (one) DO UPDATE SET one = 1 RETURNING id

-- name: insert_token
INSERT INTO plait.tokens VALUES ($1, $2, $3, $4, clock(), NULL) ON CONFLICT (name) DO NOTHING
RETURNING name

-- name: find_token
SELECT name, secret, data, created, revoked FROM plait.tokens WHERE digest = $1

-- name: read_token
SELECT name, secret, data, created, revoked FROM plait.tokens WHERE name = $1

-- name: list_tokens
SELECT name, secret, data, created, revoked FROM plait.tokens ORDER BY name

-- name: revoke_token
UPDATE plait.tokens SET revoked = coalesce(revoked, clock()) WHERE name = $1 RETURNING name

-- name: list_attention
SELECT ref, data, since FROM plait.steps
WHERE attention = $1 AND (since, ref) > ($2, $3) ORDER BY since, ref LIMIT $4

-- name: count_attention
SELECT count(*) FROM plait.steps WHERE attention = $1

-- name: count_backlog
-- Naming both values of `sent` lets the index stop at what is due, and skip all that is parked.
SELECT line, count(*), clock() - min(wake) FROM plait.steps
WHERE line = ANY($1) AND sent IN (false, true) AND wake <= $2 GROUP BY line
UNION ALL
SELECT line, count(*), clock() - min(wake) FROM plait.runs
WHERE line = ANY($1) AND sent IN (false, true) AND wake <= $2 GROUP BY line
UNION ALL
SELECT value, count(*), clock() - min(wake) FROM unnest($1::text[]) AS wanted(value)
CROSS JOIN plait.steps WHERE line > value || ' ' AND line < value || '!' AND wake <= $2 GROUP BY value
UNION ALL
SELECT value, count(*), clock() - min(wake) FROM unnest($1::text[]) AS wanted(value)
CROSS JOIN plait.runs WHERE line > value || ' ' AND line < value || '!' AND wake <= $2 GROUP BY value

-- name: count_claims
SELECT holder, queue, count(*) FROM plait.steps WHERE holder = ANY($1) GROUP BY holder, queue

-- name: count_doubts
SELECT queue, count(*) FROM plait.steps WHERE attention = 'doubt' GROUP BY queue

-- name: read_trials
UPDATE plait.trials SET seen = clock() WHERE ref = ANY($1) RETURNING ref, tries, code

-- name: open_trial
INSERT INTO plait.trials VALUES ($1, 0, '', clock()) ON CONFLICT (ref) DO NOTHING

-- name: write_trial
INSERT INTO plait.trials VALUES ($1, $2, $3, clock())
ON CONFLICT (ref) DO UPDATE SET tries = excluded.tries, code = excluded.code

-- name: delete_trials
DELETE FROM plait.trials WHERE ref = ANY($1)

-- name: forget_old_trials
DELETE FROM plait.trials WHERE seen < clock() - 86400
