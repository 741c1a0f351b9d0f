-- A user may name by hash only what that user has sent, so the user joins the key.
ALTER TABLE contents RENAME TO old_contents;

CREATE TABLE contents (
  tenant   TEXT NOT NULL,
  end_user TEXT NOT NULL,    -- empty for a caller that is not confined
  hash     BLOB NOT NULL,
  size     INTEGER NOT NULL,
  used     INTEGER NOT NULL, -- Unix nanoseconds
  PRIMARY KEY (tenant, end_user, hash)
) STRICT, WITHOUT ROWID;

INSERT INTO contents SELECT tenant, '', hash, size, used FROM old_contents;
DROP TABLE old_contents;
