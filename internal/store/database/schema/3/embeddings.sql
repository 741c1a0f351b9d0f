-- Skills' vectors, which can all be made again. Tenants share none, or the speed
-- of an answer would tell one what another has installed.
CREATE TABLE embeddings (
  tenant TEXT NOT NULL,
  model  TEXT NOT NULL,
  digest TEXT NOT NULL, -- the version of the skill
  name   TEXT NOT NULL, -- the name that it is installed under, which is embedded with it
  vector BLOB NOT NULL, -- a signed byte for each dimension
  PRIMARY KEY (tenant, model, digest, name)
) STRICT;
