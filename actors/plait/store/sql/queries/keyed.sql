-- name: read_keyed
SELECT digest, ref, seq FROM plait.keyed WHERE digest = ANY($1)

-- name: read_keyed_steps
SELECT keyed.ref, keyed.seq, steps.data FROM plait.keyed AS keyed
JOIN plait.steps AS steps ON steps.ref = keyed.ref
WHERE keyed.digest = $1

-- name: upsert_keyed
INSERT INTO plait.keyed VALUES ($1, $2, $3)
ON CONFLICT (ref) DO UPDATE SET digest = excluded.digest, seq = excluded.seq

-- name: delete_keyed
DELETE FROM plait.keyed WHERE ref = $1

-- name: delete_keyed_under
DELETE FROM plait.keyed WHERE ref > $1 || '::' AND ref < $1 || ':;'
