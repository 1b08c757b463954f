-- One row of key ids, parted by spaces: those that values may be under, and those that write no more.
CREATE TABLE plait.keyring (needed text NOT NULL, retired text NOT NULL);
INSERT INTO plait.keyring VALUES ('', '');
