-- A session's files are workspaces. This holds the rest of what outlasts its container.
CREATE TABLE sessions (
  tenant      TEXT NOT NULL,
  name        TEXT NOT NULL, -- like workspace, with its user's name in front if it has one
  workspace   TEXT NOT NULL,
  created     INTEGER NOT NULL, -- Unix nanoseconds
  used        INTEGER NOT NULL,
  processes   TEXT NOT NULL, -- JSON: those that were last seen running
  lost        TEXT NOT NULL, -- JSON: those that are gone, until a result has said so
  lost_reason TEXT NOT NULL,
  PRIMARY KEY (tenant, name)
) STRICT, WITHOUT ROWID;
