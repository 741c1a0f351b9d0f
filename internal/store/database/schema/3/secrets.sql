-- The id of the key that encrypts the value, or empty if it is in the clear.
ALTER TABLE secrets ADD COLUMN key_id TEXT NOT NULL DEFAULT '';

-- It has a row from when secrets get a new key until no earlier copy of them is left in the file.
CREATE TABLE secrets_to_purge (pending INTEGER PRIMARY KEY) STRICT;
