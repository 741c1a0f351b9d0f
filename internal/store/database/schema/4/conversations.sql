-- What a replica needs to go on with another's MCP conversation. A daemon with no replicas keeps none.
CREATE TABLE conversations (
  handle TEXT PRIMARY KEY,
  used   INTEGER NOT NULL, -- Unix nanoseconds
  record BLOB NOT NULL     -- JSON
) STRICT;
