CREATE TABLE objects (
  store   text COLLATE "C" NOT NULL,
  hash    bytea NOT NULL,
  upload  text COLLATE "C" NOT NULL,
  size    bigint NOT NULL,
  state   text COLLATE "C" NOT NULL,
  version bigint NOT NULL,
  PRIMARY KEY (store, hash, upload)
);
