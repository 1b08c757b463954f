-- For the one poll by which a process learns of new chunks.
CREATE INDEX chunks_by_time ON plait.chunks (written);

-- The broker's queues that nobody consumes and nothing waits for, and when to remove each next.
-- Until `held`, one process is removing it, and no other may.
CREATE TABLE plait.unused_queues (
    name text COLLATE "C" PRIMARY KEY,
    due double precision NOT NULL,
    held double precision NOT NULL
);
