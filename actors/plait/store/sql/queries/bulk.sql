-- name: list_run_ids
-- {where} is as in list_runs.
SELECT id FROM plait.runs AS runs WHERE {where} ORDER BY created, id
