ALTER TABLE plait.runs ADD COLUMN tenant text;
CREATE INDEX runs_by_tenant ON plait.runs (tenant, created, id) WHERE tenant IS NOT NULL;

-- A new run has one more column. The earlier function stays, so that a worker which is still
-- running an older Plait can log the outcomes of its steps.
CREATE FUNCTION plait.write(
    text[], bigint[], bigint[], bytea[], bytea[],
    text[], text[], text[], text[], float8[], text[], boolean[], float8[], bytea[], text[],
    text[], text[], text[], text[], float8[], text[], boolean[], float8[], bytea[],
    text[], text[], boolean[], float8[], text[], text[], text[], text[], float8[], bytea[],
    text[]
) RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF cardinality($6) > 0 THEN
        INSERT INTO plait.runs
        SELECT * FROM unnest($6, $7, $8, $9, $10, $11, $12, $13, $14, $15) ORDER BY 1;
    END IF;
    INSERT INTO plait.events SELECT * FROM unnest($1, $2, $3, $4, $5);
    UPDATE plait.runs
    SET version = later.version, status = later.status, line = later.line, sent = later.sent,
        wake = later.wake, data = later.data
    FROM unnest($16, $18, $19, $21, $22, $23, $24)
         AS later(id, version, status, line, sent, wake, data)
    WHERE runs.id = later.id;
    IF cardinality($25) > 0 THEN
        INSERT INTO plait.steps
        SELECT * FROM unnest($25, $26, $27, $28, $29, $30, $31, $32, $33, $34)
        ON CONFLICT (ref) DO UPDATE
        SET line = excluded.line, sent = excluded.sent, wake = excluded.wake,
            queue = excluded.queue, holder = excluded.holder, lingerer = excluded.lingerer,
            attention = excluded.attention, since = excluded.since, data = excluded.data;
    END IF;
    IF cardinality($35) > 0 THEN
        DELETE FROM plait.steps WHERE ref = ANY($35);
    END IF;
    RETURN true;
END $$;

-- A row for each blob of bytes, from before its first byte is written until after its last is gone.
-- It has an `id` while it is a whole file. `data` has the name, the digest and the blob's own key.
-- `expires` is NULL once an event has mentioned the file, and 0 once the blob is to be deleted.
-- `run` is the top run that saved it, or whose erasure deletes it.
CREATE TABLE plait.files (
    blob text COLLATE "C" PRIMARY KEY,
    id text COLLATE "C" UNIQUE,
    place text NOT NULL,
    run text COLLATE "C",
    expires double precision,
    data bytea NOT NULL
);
CREATE INDEX files_expiring ON plait.files (expires) WHERE expires IS NOT NULL;
CREATE INDEX files_by_run ON plait.files (run) WHERE run IS NOT NULL;

-- The files that the events of a top run and its descendants mention.
CREATE TABLE plait.file_uses (
    run text COLLATE "C" NOT NULL,
    file text COLLATE "C" NOT NULL,
    PRIMARY KEY (run, file)
);
CREATE INDEX file_uses_by_file ON plait.file_uses (file);

-- The blobs that are kept in the log's own database.
CREATE TABLE plait.file_parts (
    blob text COLLATE "C" NOT NULL,
    number bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (blob, number)
);

ALTER TABLE plait.files ALTER data SET STATISTICS 0;
ALTER TABLE plait.file_parts ALTER data SET STATISTICS 0;

-- The keyed waits that are open, and the signals that are kept for one. It is an index: the events
-- say the same. `ref` names the step or the signal, and `seq` the event that put it here.
CREATE TABLE plait.keyed (
    ref text COLLATE "C" PRIMARY KEY,
    digest text COLLATE "C" NOT NULL,
    seq bigint NOT NULL
);
CREATE INDEX keyed_by_digest ON plait.keyed (digest);

-- For the one poll by which a process learns of new chunks.
CREATE INDEX chunks_by_time ON plait.chunks (written);

-- The broker's queues that nobody consumes and nothing waits for, and when to remove each next.
-- Until `held`, one process is removing it, and no other may.
CREATE TABLE plait.unused_queues (
    name text COLLATE "C" PRIMARY KEY,
    due double precision NOT NULL,
    held double precision NOT NULL
);
