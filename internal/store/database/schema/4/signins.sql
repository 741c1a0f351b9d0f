-- The console's links and sign-ins.
CREATE TABLE sign_ins (
  hash    BLOB PRIMARY KEY, -- of the secret that the browser has
  tenant  TEXT NOT NULL,    -- empty for an operator
  subject TEXT NOT NULL,
  sealed  BLOB NOT NULL,    -- the maker's credentials, encrypted under that secret
  created INTEGER NOT NULL, -- Unix nanoseconds
  expires INTEGER NOT NULL
) STRICT;

CREATE INDEX sign_ins_by_tenant ON sign_ins (tenant, created);
