-- The tenants that were made or removed through the API. Settings are kept as
-- text, and read by the configuration's parser. A change to either table adds
-- one to the counter tenancy_revision.
CREATE TABLE tenants (
  name     TEXT PRIMARY KEY,
  state    TEXT NOT NULL,   -- active, removing (its things are being deleted) or removed
  settings TEXT NOT NULL,
  since    INTEGER NOT NULL -- Unix nanoseconds: older audit records are an earlier tenant's
) STRICT;

CREATE TABLE grants (
  id       TEXT PRIMARY KEY, -- a hash of the tenant and the settings
  tenant   TEXT NOT NULL,    -- stored, or in the file
  settings TEXT NOT NULL,
  revision INTEGER NOT NULL  -- the one that added it
) STRICT;

CREATE INDEX grants_by_tenant ON grants (tenant);
