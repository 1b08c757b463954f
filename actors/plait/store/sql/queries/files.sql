-- name: begin_blob
INSERT INTO plait.files VALUES ($1, NULL, $2, $3, clock() + $4, $5)

-- name: finish_blob
UPDATE plait.files SET id = $2, expires = clock() + $3, data = $4
WHERE blob = $1 AND expires > 0 RETURNING blob

-- name: read_file
SELECT blob, place, data FROM plait.files WHERE id = $1

-- name: lock_files
SELECT id, data FROM plait.files WHERE id = ANY($1) ORDER BY id FOR UPDATE

-- name: keep_files
UPDATE plait.files SET expires = NULL, run = NULL WHERE id = ANY($1) AND expires IS NOT NULL

-- name: insert_file_uses
INSERT INTO plait.file_uses VALUES ($1, $2) ON CONFLICT (run, file) DO NOTHING

-- name: delete_file_uses
DELETE FROM plait.file_uses WHERE run = ANY($1) RETURNING file, run

-- name: condemn_unused_file
UPDATE plait.files SET id = NULL, expires = 0, run = $2, data = $3
WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM plait.file_uses WHERE file = $1)

-- name: condemn_files_saved_by
UPDATE plait.files SET id = NULL, expires = 0, data = $2 WHERE run = ANY($1) AND expires > 0

-- name: condemn_unfinished_blob
-- Its row may have been collected while it was still being written.
INSERT INTO plait.files AS old VALUES ($1, NULL, $2, NULL, 0, $3)
ON CONFLICT (blob) DO UPDATE SET expires = 0 WHERE old.id IS NULL RETURNING blob

-- name: find_expired_blobs
SELECT 1 FROM plait.files WHERE expires < clock() LIMIT 1

-- name: condemn_expired_blobs
-- Not while the run that saved it has a step under way, which may yet return it.
UPDATE plait.files AS old SET id = NULL, expires = 0, data = $1
WHERE expires > 0 AND expires < clock() AND NOT EXISTS (
    SELECT 1 FROM plait.steps
    WHERE ref > old.run || '::' AND ref < old.run || ':;' AND holder IS NOT NULL
)

-- name: list_condemned_blobs
SELECT blob, place, run FROM plait.files WHERE expires = 0

-- name: forget_blob
DELETE FROM plait.files WHERE blob = $1 AND expires = 0

-- name: insert_file_part
INSERT INTO plait.file_parts VALUES ($1, $2, $3)

-- name: read_file_part
SELECT data FROM plait.file_parts WHERE blob = $1 AND number = $2

-- name: delete_file_parts
DELETE FROM plait.file_parts WHERE blob = $1 AND number IN (
    SELECT number FROM plait.file_parts WHERE blob = $1 ORDER BY number LIMIT $2
) RETURNING number

-- name: scan_files
SELECT id, data FROM plait.files WHERE id > $2 ORDER BY id LIMIT $1

-- name: rewrite_file
-- Only if it is still as it was read, so nothing that was erased comes back.
UPDATE plait.files SET data = $1 WHERE data = $2 AND id = $3

-- name: take_unfinished_blob
DELETE FROM plait.files WHERE blob = $1 AND id IS NULL AND expires > 0 RETURNING place

-- name: swap_blob
UPDATE plait.files SET blob = $2, place = $3, data = $4
WHERE blob = $1 AND id IS NOT NULL RETURNING blob
