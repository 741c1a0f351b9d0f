-- The session that a run was in, or empty.
ALTER TABLE records ADD COLUMN session TEXT NOT NULL DEFAULT '';
UPDATE records SET session = coalesce(run_details ->> 'session', '') WHERE run_details LIKE '%"session":%';

-- A record is appended with 0. Soon after, and off any run's path, it is set to 1, which enters it in
-- the indexes below. A query reads the few with 0 too.
ALTER TABLE records ADD COLUMN indexed INTEGER NOT NULL DEFAULT 0;

CREATE INDEX records_to_index ON records (tenant, kind) WHERE indexed = 0;
CREATE INDEX records_by_id ON records (tenant, kind, id) WHERE indexed = 1;
CREATE INDEX records_by_skill ON records (tenant, kind, skill) WHERE indexed = 1;
CREATE INDEX records_by_outcome ON records (tenant, kind, outcome) WHERE indexed = 1;
CREATE INDEX records_by_skill_outcome ON records (tenant, kind, skill, outcome) WHERE indexed = 1;
CREATE INDEX records_by_session ON records (tenant, kind, session) WHERE indexed = 1 AND session != '';
CREATE INDEX records_by_user_session ON records (tenant, kind, end_user, session)
  WHERE indexed = 1 AND end_user != '' AND session != '';
CREATE INDEX records_by_user_skill ON records (tenant, kind, end_user, skill) WHERE indexed = 1 AND end_user != '';
CREATE INDEX records_by_user_outcome ON records (tenant, kind, end_user, outcome) WHERE indexed = 1 AND end_user != '';
CREATE INDEX failures_by_owner ON records (tenant, kind)
  WHERE indexed = 1 AND (outcome != 'exited' OR exit_code != 0);
CREATE INDEX failures_by_skill ON records (tenant, kind, skill)
  WHERE indexed = 1 AND (outcome != 'exited' OR exit_code != 0);
CREATE INDEX failures_by_user ON records (tenant, kind, end_user)
  WHERE indexed = 1 AND (outcome != 'exited' OR exit_code != 0) AND end_user != '';

-- The runs that have been indexed, counted by when they began.
CREATE TABLE activity (
  tenant TEXT NOT NULL,
  step   INTEGER NOT NULL, -- nanoseconds
  start  INTEGER NOT NULL, -- Unix nanoseconds
  tally  BLOB NOT NULL,    -- varints: the failures, and then each bin of durations and its runs
  PRIMARY KEY (tenant, step, start)
) STRICT, WITHOUT ROWID;
