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
