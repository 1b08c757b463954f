-- The runs that are marked after a restore. It is an index: the events say the same.
CREATE TABLE plait.restored (run text COLLATE "C" PRIMARY KEY);

-- Routing code that is being tried after a process was lost. A row goes once the code has returned,
-- so one that stays counts the processes that the code has ended.
CREATE TABLE plait.trials (
    ref text COLLATE "C" PRIMARY KEY,
    tries bigint NOT NULL,
    code text NOT NULL
);
