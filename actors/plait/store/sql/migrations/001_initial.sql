-- Written for PostgreSQL; sqlite.py adapts it. `plait.` stands for the namespace.
-- Events and shapes are the record. But for schedules, identity, tokens and keyring, the other
-- tables are indexes, caches or short-lived.

CREATE TABLE plait.events (
    run text COLLATE "C" NOT NULL,
    seq bigint NOT NULL,
    token bigint NOT NULL,
    envelope bytea NOT NULL,
    payload bytea NOT NULL,
    PRIMARY KEY (run, seq)
);

CREATE TABLE plait.shapes (
    fingerprint text PRIMARY KEY,
    graph text NOT NULL,
    version text NOT NULL,
    first_loaded double precision NOT NULL,
    last_loaded double precision NOT NULL,
    data bytea NOT NULL
);

-- In runs and steps, `wake` is when the row is due on `line`; once `sent`, it is when it was sent.
CREATE TABLE plait.runs (
    id text COLLATE "C" PRIMARY KEY,
    graph text NOT NULL,
    version text NOT NULL,
    status text NOT NULL,
    created double precision NOT NULL,
    line text COLLATE "C" NOT NULL,
    sent boolean NOT NULL,
    wake double precision,
    data bytea NOT NULL
);
CREATE INDEX runs_due ON plait.runs (line, sent, wake) WHERE wake IS NOT NULL;
CREATE INDEX runs_by_time ON plait.runs (created, id);
CREATE INDEX runs_by_graph ON plait.runs (graph, created, id);
CREATE INDEX runs_by_status ON plait.runs (status, created, id);

-- A step's line is its queue, or the lane in which it waits for a limit to have room.
CREATE TABLE plait.steps (
    ref text COLLATE "C" PRIMARY KEY,
    line text COLLATE "C" NOT NULL,
    sent boolean NOT NULL,
    wake double precision,
    queue text COLLATE "C" NOT NULL,
    holder text,
    lingerer text,
    attention text, -- 'answer' or 'doubt', if it needs a person
    since double precision,
    data bytea NOT NULL
);
CREATE INDEX steps_due ON plait.steps (line, sent, wake) WHERE wake IS NOT NULL;
CREATE INDEX steps_attention ON plait.steps (attention, since, ref) WHERE attention IS NOT NULL;
CREATE INDEX steps_held ON plait.steps (holder) WHERE holder IS NOT NULL;
CREATE INDEX steps_lingering ON plait.steps (lingerer) WHERE lingerer IS NOT NULL;

CREATE TABLE plait.labels (
    run text COLLATE "C" NOT NULL,
    name text NOT NULL,
    value text NOT NULL,
    PRIMARY KEY (run, name)
);
CREATE INDEX labels_by_value ON plait.labels (name, value);

CREATE TABLE plait.marks (ref text COLLATE "C" PRIMARY KEY);

CREATE TABLE plait.lanes (
    key text COLLATE "C" PRIMARY KEY,
    idle_from double precision,
    data bytea
);

CREATE TABLE plait.checkpoints (
    run text COLLATE "C" PRIMARY KEY,
    seq bigint NOT NULL,
    data bytea NOT NULL
);

CREATE TABLE plait.workers (
    id text PRIMARY KEY,
    lease double precision NOT NULL,
    data bytea NOT NULL
);

-- Ticks up to `reached` are dealt with. Other times make another row, which begins when it is loaded.
CREATE TABLE plait.schedules (
    graph text NOT NULL,
    name text NOT NULL,
    cron text NOT NULL,
    tz text NOT NULL,
    reached double precision NOT NULL,
    last_loaded double precision NOT NULL,
    PRIMARY KEY (graph, name, cron, tz)
);

-- What attempts emit, for a minute or so. A row is one flush, and `last` the index that it ends on.
CREATE TABLE plait.chunks (
    run text COLLATE "C" NOT NULL,
    claim bigint NOT NULL,
    step text COLLATE "C" NOT NULL,
    turn bigint NOT NULL,
    last bigint NOT NULL,
    written double precision NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (run, claim, last)
);

-- A fork holds copies of the payloads of the run that has this nonce. Unlike an id, it is never reused.
CREATE TABLE plait.forks (
    run text COLLATE "C" NOT NULL,
    nonce text COLLATE "C" NOT NULL,
    PRIMARY KEY (run, nonce)
);
CREATE INDEX forks_by_nonce ON plait.forks (nonce);

-- The random id by which a handover names this log.
CREATE TABLE plait.identity (one integer PRIMARY KEY, id text NOT NULL);

-- The planner would keep samples of these, out of an erasure's reach.
ALTER TABLE plait.events ALTER payload SET STATISTICS 0;
ALTER TABLE plait.checkpoints ALTER data SET STATISTICS 0;
ALTER TABLE plait.chunks ALTER data SET STATISTICS 0;

CREATE TABLE plait.tokens (
    name text COLLATE "C" PRIMARY KEY,
    digest bytea NOT NULL UNIQUE,
    secret bytea NOT NULL,
    data bytea NOT NULL,
    created double precision NOT NULL,
    revoked double precision
);

-- One row of key ids, parted by spaces: those that values may be under, and those that write no more.
CREATE TABLE plait.keyring (needed text NOT NULL, retired text NOT NULL);
INSERT INTO plait.keyring VALUES ('', '');

-- PostgreSQL only. A function carries its planner settings, so calling it needs no transaction
-- around it. Each array is a column of `core.changes.Writes`.
CREATE FUNCTION plait.write(
    text[], bigint[], bigint[], bytea[], bytea[],
    text[], text[], text[], text[], float8[], text[], boolean[], float8[], bytea[],
    text[], text[], text[], text[], float8[], text[], boolean[], float8[], bytea[],
    text[], text[], boolean[], float8[], text[], text[], text[], text[], float8[], bytea[],
    text[]
) RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF cardinality($6) > 0 THEN
        INSERT INTO plait.runs
        SELECT * FROM unnest($6, $7, $8, $9, $10, $11, $12, $13, $14) ORDER BY 1;
    END IF;
    INSERT INTO plait.events SELECT * FROM unnest($1, $2, $3, $4, $5);
    UPDATE plait.runs
    SET version = later.version, status = later.status, line = later.line, sent = later.sent,
        wake = later.wake, data = later.data
    FROM unnest($15, $17, $18, $20, $21, $22, $23)
         AS later(id, version, status, line, sent, wake, data)
    WHERE runs.id = later.id;
    IF cardinality($24) > 0 THEN
        INSERT INTO plait.steps
        SELECT * FROM unnest($24, $25, $26, $27, $28, $29, $30, $31, $32, $33)
        ON CONFLICT (ref) DO UPDATE
        SET line = excluded.line, sent = excluded.sent, wake = excluded.wake,
            queue = excluded.queue, holder = excluded.holder, lingerer = excluded.lingerer,
            attention = excluded.attention, since = excluded.since, data = excluded.data;
    END IF;
    IF cardinality($34) > 0 THEN
        DELETE FROM plait.steps WHERE ref = ANY($34);
    END IF;
    RETURN true;
END $$;

-- The condition of a `log.database.Swap`.
CREATE FUNCTION plait.lock_if_unchanged(ids text[], packed bytea[], dated float8, lag float8)
RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN clock() BETWEEN dated AND dated + lag AND cardinality(ids) = (
        SELECT count(*) FILTER (WHERE data = old) FROM (
            SELECT old, data FROM unnest(ids, packed) AS seen(run, old)
            JOIN plait.runs ON id = seen.run ORDER BY id FOR UPDATE OF runs
        ) AS locked
        WHERE (SELECT needed FROM plait.keyring) = ''
    );
END $$;
