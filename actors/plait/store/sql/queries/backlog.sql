-- A row that is held back has the line 'QUEUE PRIORITYTENANT'. So the lines of a queue lie between
-- 'QUEUE ' and 'QUEUE!', in the index that the sweeper uses.

-- name: measure_steps
-- Up to $2 each, how many are sent and how many held back; then the first line and the last.
-- A planner that knew the limit could take a backlog for shorter, and read and sort all of it.
SELECT (SELECT count(*) FROM (
        SELECT 1 FROM plait.steps WHERE line = $1 AND sent = true AND wake IS NOT NULL
        ORDER BY wake LIMIT (SELECT CAST($2 AS integer))
    ) AS found),
    (SELECT count(*) FROM (
        SELECT 1 FROM plait.steps WHERE line > $1 || ' ' AND line < $1 || '!' AND wake IS NOT NULL
        ORDER BY line LIMIT (SELECT CAST($2 AS integer))
    ) AS found),
    (SELECT min(line) FROM plait.steps
        WHERE line > $1 || ' ' AND line < $1 || '!' AND wake IS NOT NULL),
    (SELECT max(line) FROM plait.steps
        WHERE line > $1 || ' ' AND line < $1 || '!' AND wake IS NOT NULL)

-- name: measure_runs
SELECT (SELECT count(*) FROM (
        SELECT 1 FROM plait.runs WHERE line = $1 AND sent = true AND wake IS NOT NULL
        ORDER BY wake LIMIT (SELECT CAST($2 AS integer))
    ) AS found),
    (SELECT count(*) FROM (
        SELECT 1 FROM plait.runs WHERE line > $1 || ' ' AND line < $1 || '!' AND wake IS NOT NULL
        ORDER BY line LIMIT (SELECT CAST($2 AS integer))
    ) AS found),
    (SELECT min(line) FROM plait.runs
        WHERE line > $1 || ' ' AND line < $1 || '!' AND wake IS NOT NULL),
    (SELECT max(line) FROM plait.runs
        WHERE line > $1 || ' ' AND line < $1 || '!' AND wake IS NOT NULL)

-- name: lines_of_steps
-- Up to $3 lines, from $1 and before $2. It hops through the index, however long each line is.
WITH RECURSIVE found(name, number) AS (
    SELECT min(line), 1 FROM plait.steps WHERE wake IS NOT NULL AND line >= $1 AND line < $2
    UNION ALL
    SELECT (SELECT min(line) FROM plait.steps WHERE wake IS NOT NULL AND line > name AND line < $2),
        number + 1
    FROM found WHERE name IS NOT NULL AND number < $3
)
SELECT name FROM found WHERE name IS NOT NULL ORDER BY number

-- name: lines_of_runs
WITH RECURSIVE found(name, number) AS (
    SELECT min(line), 1 FROM plait.runs WHERE wake IS NOT NULL AND line >= $1 AND line < $2
    UNION ALL
    SELECT (SELECT min(line) FROM plait.runs WHERE wake IS NOT NULL AND line > name AND line < $2),
        number + 1
    FROM found WHERE name IS NOT NULL AND number < $3
)
SELECT name FROM found WHERE name IS NOT NULL ORDER BY number

-- name: lock_due_steps
SELECT ref, split_part(ref, '::', 1) FROM plait.steps
WHERE line = $1 AND sent = false AND wake <= $2 ORDER BY wake LIMIT $3 FOR UPDATE SKIP LOCKED

-- name: lock_due_runs
SELECT id, id FROM plait.runs
WHERE line = $1 AND sent = false AND wake <= $2 ORDER BY wake LIMIT $3 FOR UPDATE SKIP LOCKED

-- name: hold_steps
UPDATE plait.steps SET line = $2 WHERE ref = $1

-- name: hold_runs
UPDATE plait.runs SET line = $2 WHERE id = $1

-- name: count_backlog_by_tenant
-- A step's reference begins with the id of its top run, whose tenant it has.
SELECT tenant, count(*) FROM (
    SELECT (SELECT tenant FROM plait.runs WHERE id = split_part(ref, '::', 1)) AS tenant FROM (
        SELECT ref FROM plait.steps WHERE line = $1 AND sent IN (false, true) AND wake <= $2
        UNION ALL
        SELECT ref FROM plait.steps WHERE line > $1 || ' ' AND line < $1 || '!' AND wake <= $2
    ) AS due
    UNION ALL
    SELECT tenant FROM plait.runs WHERE line = $1 AND sent IN (false, true) AND wake <= $2
    UNION ALL
    SELECT tenant FROM plait.runs WHERE line > $1 || ' ' AND line < $1 || '!' AND wake <= $2
) AS owners WHERE tenant IS NOT NULL GROUP BY tenant ORDER BY 2 DESC, tenant LIMIT $3
