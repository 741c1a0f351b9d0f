-- The handles that are open.
CREATE TABLE replicas (
  id      TEXT PRIMARY KEY,
  address TEXT NOT NULL,
  joined  INTEGER NOT NULL -- Unix nanoseconds
) STRICT;

-- A lease is one or more rows. Of the leases that lock a resource, the one with the lowest id has it.
CREATE TABLE leases (
  id       INTEGER PRIMARY KEY AUTOINCREMENT,
  owner    TEXT NOT NULL,    -- the handle that took it
  lease    INTEGER NOT NULL, -- counted by each owner
  resource TEXT NOT NULL,
  amount   INTEGER NOT NULL DEFAULT 0, -- for a share of a limited resource
  data     BLOB
) STRICT;

CREATE INDEX leases_by_owner ON leases (owner, lease);
CREATE INDEX leases_by_resource ON leases (resource);

-- A watch is told the data of every lease on its resource, however briefly that was held.
CREATE TABLE watches (
  resource TEXT PRIMARY KEY,
  owner    TEXT NOT NULL
) STRICT;

CREATE TABLE watched (
  resource TEXT NOT NULL REFERENCES watches ON DELETE CASCADE,
  data     BLOB
) STRICT;

CREATE INDEX watched_by_resource ON watched (resource);

CREATE TRIGGER tell_watch AFTER INSERT ON leases BEGIN
  INSERT INTO watched SELECT resource, new.data FROM watches WHERE resource = new.resource;
END;

-- A blob that a writer must store again, though its file is there: its name is not yet durable, or it is damaged.
CREATE TABLE suspect_blobs (
  resource TEXT NOT NULL, -- the blob folder
  hash     BLOB NOT NULL,
  PRIMARY KEY (resource, hash)
) STRICT, WITHOUT ROWID;

-- A workspace's last use, exactly. Its own row may lag, so that most reads write nothing to the disk.
CREATE TABLE workspace_uses (
  tenant TEXT NOT NULL,
  name   TEXT NOT NULL,
  used   INTEGER NOT NULL, -- Unix nanoseconds
  PRIMARY KEY (tenant, name)
) STRICT, WITHOUT ROWID;
