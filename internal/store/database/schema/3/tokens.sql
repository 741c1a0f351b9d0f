-- The user to whom the token confines its caller, or empty.
ALTER TABLE tokens ADD COLUMN end_user TEXT NOT NULL DEFAULT '';
