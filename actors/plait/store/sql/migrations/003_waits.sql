-- The keyed waits that are open, and the signals that are kept for one. It is an index: the events
-- say the same. `ref` names the step or the signal, and `seq` the event that put it here.
CREATE TABLE plait.keyed (
    ref text COLLATE "C" PRIMARY KEY,
    digest text COLLATE "C" NOT NULL,
    seq bigint NOT NULL
);
CREATE INDEX keyed_by_digest ON plait.keyed (digest);
