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
