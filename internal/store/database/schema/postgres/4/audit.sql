-- schema/4/audit.sql says what these are for.
ALTER TABLE records ADD COLUMN session text COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE records ADD COLUMN indexed bigint NOT NULL DEFAULT 0;

CREATE INDEX records_to_index ON records (tenant, kind, time) WHERE indexed = 0;
CREATE INDEX records_by_id ON records (id) WHERE indexed = 1;
CREATE INDEX records_by_skill ON records (tenant, kind, skill, time) WHERE indexed = 1;
CREATE INDEX records_by_outcome ON records (tenant, kind, outcome, time) WHERE indexed = 1;
CREATE INDEX records_by_skill_outcome ON records (tenant, kind, skill, outcome, time) WHERE indexed = 1;
CREATE INDEX records_by_session ON records (session, time) WHERE indexed = 1 AND session != '';
CREATE INDEX records_by_user_session ON records (tenant, kind, end_user, session, time)
  WHERE indexed = 1 AND end_user != '' AND session != '';
CREATE INDEX records_by_user_skill ON records (tenant, kind, end_user, skill, time)
  WHERE indexed = 1 AND end_user != '';
CREATE INDEX records_by_user_outcome ON records (tenant, kind, end_user, outcome, time)
  WHERE indexed = 1 AND end_user != '';
CREATE INDEX failures_by_owner ON records (tenant, kind, time)
  WHERE indexed = 1 AND (outcome != 'exited' OR exit_code != 0);
CREATE INDEX failures_by_skill ON records (tenant, kind, skill, time)
  WHERE indexed = 1 AND (outcome != 'exited' OR exit_code != 0);
CREATE INDEX failures_by_user ON records (tenant, kind, end_user, time)
  WHERE indexed = 1 AND (outcome != 'exited' OR exit_code != 0) AND end_user != '';

-- These are for the operator's lists of all tenants.
CREATE INDEX all_by_kind ON records (kind, time) WHERE kind != 'run';
CREATE INDEX all_by_user ON records (end_user, time) WHERE end_user != '';
CREATE INDEX all_by_skill ON records (skill, time) WHERE indexed = 1;
CREATE INDEX all_by_outcome ON records (outcome, time) WHERE indexed = 1;
CREATE INDEX all_failures ON records (kind, time) WHERE indexed = 1 AND (outcome != 'exited' OR exit_code != 0);
CREATE INDEX all_failures_by_skill ON records (skill, time)
  WHERE indexed = 1 AND (outcome != 'exited' OR exit_code != 0);

CREATE TABLE activity (
  tenant text COLLATE "C" NOT NULL,
  step   bigint NOT NULL,
  start  bigint NOT NULL,
  tally  bytea NOT NULL,
  PRIMARY KEY (tenant, step, start)
);
