-- name: list_children
SELECT id, status FROM plait.runs
WHERE id > $1 || '::' AND id < $1 || ':;' AND substr(id, length($1) + 3) NOT LIKE '%::%'

-- name: list_maybe_stalled
-- Runs, and steps, that are due by $2 in the queues $1, the latest first; and the oldest running runs.
SELECT id, false FROM (
    SELECT id FROM plait.runs WHERE line = ANY($1) AND sent IN (false, true) AND wake <= $2
    ORDER BY wake DESC LIMIT $3
) AS routed
UNION ALL
SELECT ref, true FROM (
    SELECT ref FROM plait.steps WHERE line = ANY($1) AND sent IN (false, true) AND wake <= $2
    ORDER BY wake DESC LIMIT $3
) AS stepped
UNION ALL
SELECT id, false FROM (
    SELECT id FROM plait.runs WHERE status = 'running' ORDER BY created, id LIMIT $3
) AS oldest

-- name: list_due_in_queue
-- The top runs of some of what is due in the queue $1 by $2.
SELECT split_part(ref, '::', 1) FROM (
    SELECT ref FROM plait.steps WHERE line = $1 AND sent IN (false, true) AND wake <= $2
    UNION ALL
    SELECT id FROM plait.runs WHERE line = $1 AND sent IN (false, true) AND wake <= $2
    UNION ALL
    SELECT ref FROM plait.steps WHERE line > $1 || ' ' AND line < $1 || '!' AND wake <= $2
    UNION ALL
    SELECT id FROM plait.runs WHERE line > $1 || ' ' AND line < $1 || '!' AND wake <= $2
    LIMIT $3
) AS due
