-- With store.blobs, a row is one upload of a blob: see blob.Object. Without it the table is empty.
CREATE TABLE objects (
  store   TEXT NOT NULL, -- skills, files or environments
  hash    BLOB NOT NULL,
  upload  TEXT NOT NULL,
  size    INTEGER NOT NULL,
  state   TEXT NOT NULL,
  version INTEGER NOT NULL,
  PRIMARY KEY (store, hash, upload)
) STRICT, WITHOUT ROWID;
