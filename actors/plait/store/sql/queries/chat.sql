-- name: list_thread
-- The ids of a thread's runs are its own, a dash and a number. Their children's have a colon.
SELECT id FROM plait.runs WHERE id > $1 || '-' AND id < $1 || '.' AND id NOT LIKE '%:%'
