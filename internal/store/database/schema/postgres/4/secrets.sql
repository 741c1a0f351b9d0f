-- One row: the id of the key that all replicas encrypt secrets with, or empty before the first start.
CREATE TABLE secret_key (id text COLLATE "C" PRIMARY KEY);

INSERT INTO secret_key VALUES ('');
