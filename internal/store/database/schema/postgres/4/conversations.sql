CREATE TABLE conversations (
  handle text COLLATE "C" PRIMARY KEY,
  used   bigint NOT NULL,
  record bytea NOT NULL
);
