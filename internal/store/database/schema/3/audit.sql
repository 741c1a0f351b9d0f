-- The user to whom the caller was confined, or empty.
ALTER TABLE records ADD COLUMN end_user TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN end_user TEXT NOT NULL DEFAULT '';

-- It is partial, so that a record with no user costs no more than before.
CREATE INDEX records_by_user ON records (tenant, end_user) WHERE end_user != '';

-- Each user has request ids of its own.
DROP INDEX runs_by_request;
CREATE UNIQUE INDEX runs_by_request ON runs (tenant, end_user, request_id) WHERE request_id IS NOT NULL;

-- For a run, JSON: its timings, files and session. It is a column, since a row elsewhere would cost every run a page.
ALTER TABLE records ADD COLUMN run_details TEXT NOT NULL DEFAULT '';

-- Arguments and output, for the tenants that keep them.
CREATE TABLE transcripts (
  tenant TEXT NOT NULL,
  serial INTEGER NOT NULL, -- counted for each tenant
  run    TEXT NOT NULL,
  saved  INTEGER NOT NULL, -- Unix nanoseconds
  body   TEXT NOT NULL,    -- JSON
  PRIMARY KEY (tenant, serial)
) STRICT;

-- What runs lacked.
CREATE TABLE needs (
  id     TEXT PRIMARY KEY, -- a hash of the tenant, the version and what was lacked
  tenant TEXT NOT NULL,
  skill  TEXT NOT NULL,
  digest TEXT NOT NULL,
  lack   TEXT NOT NULL,    -- JSON
  count  INTEGER NOT NULL,
  run    TEXT NOT NULL,    -- the last run that lacked it
  seen   INTEGER NOT NULL  -- Unix nanoseconds
) STRICT;

CREATE INDEX needs_by_tenant ON needs (tenant, skill);
