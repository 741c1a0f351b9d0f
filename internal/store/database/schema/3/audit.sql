-- The user to whom the caller was confined, or empty.
ALTER TABLE records ADD COLUMN end_user TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN end_user TEXT NOT NULL DEFAULT '';

-- It is partial, so that a record with no user costs no more than before.
CREATE INDEX records_by_user ON records (tenant, end_user) WHERE end_user != '';

-- Each user has request ids of its own.
DROP INDEX runs_by_request;
CREATE UNIQUE INDEX runs_by_request ON runs (tenant, end_user, request_id) WHERE request_id IS NOT NULL;
