-- The runs that are marked after a restore. It is an index: the events say the same.
CREATE TABLE plait.restored (run text COLLATE "C" PRIMARY KEY);

-- One row. The keys of ticks follow from `salt`. Until `derived`, the log may be served by an older
-- Plait, which gave ticks and children random keys. Ticks up to the two times are marked.
CREATE TABLE plait.ticks (
    salt text,
    derived boolean NOT NULL,
    marked_until double precision NOT NULL,
    diverged_until double precision NOT NULL
);
INSERT INTO plait.ticks SELECT NULL, NOT EXISTS (SELECT 1 FROM plait.shapes), 0, 0;

-- Routing code that is being tried after a process was lost. A row goes once the code has returned,
-- so one that stays counts the processes that the code has ended.
CREATE TABLE plait.trials (
    ref text COLLATE "C" PRIMARY KEY,
    tries bigint NOT NULL,
    code text NOT NULL,
    seen double precision NOT NULL
);
