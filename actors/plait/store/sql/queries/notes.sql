-- An attempt's progress and usage are rows of `chunks` whose `last` is negative.

-- name: put_chunks
INSERT INTO plait.chunks VALUES ($1, $2, $3, $4, $5, clock(), $6)
ON CONFLICT (run, claim, last) DO UPDATE SET written = excluded.written, data = excluded.data

-- name: read_notes_under
SELECT run, claim, step, turn, written, data FROM plait.chunks
WHERE (run = $1 OR (run > $1 || '::' AND run < $1 || ':;')) AND last = $2 ORDER BY run, claim

-- name: read_note_of_turn
SELECT data FROM plait.chunks WHERE run = $1 AND step = $2 AND turn = $3 AND last = $4

-- name: read_text_of_turn
SELECT data FROM plait.chunks WHERE run = $1 AND step = $2 AND turn = $3 AND last >= 0 ORDER BY last
