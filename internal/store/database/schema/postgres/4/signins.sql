-- schema/4/signins.sql says what the columns mean.
CREATE TABLE sign_ins (
  hash    bytea PRIMARY KEY,
  tenant  text COLLATE "C" NOT NULL,
  subject text COLLATE "C" NOT NULL,
  sealed  bytea NOT NULL,
  created bigint NOT NULL,
  expires bigint NOT NULL
);

CREATE INDEX sign_ins_by_tenant ON sign_ins (tenant, created);
