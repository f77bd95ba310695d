-- What rows were before an expiry with `undo` changed them. One row here for each statement.
CREATE TABLE lapse.undo (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    expiry text COLLATE "C" NOT NULL,
    fired_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    keep_until timestamptz NOT NULL,
    shape jsonb NOT NULL,  -- the table and its key
    has_action boolean NOT NULL,
    columns text[] NOT NULL,  -- the table's at the time, in order
    keys text[] NOT NULL,
    before text[] NOT NULL,  -- whole rows, as PostgreSQL writes a record
    after text[],  -- NULL if they were deleted
    restored integer[] NOT NULL DEFAULT '{}'  -- places in those arrays
);
-- Compressing would cost more than the change itself.
ALTER TABLE lapse.undo
    ALTER keys SET STORAGE EXTERNAL,
    ALTER before SET STORAGE EXTERNAL,
    ALTER after SET STORAGE EXTERNAL;
CREATE INDEX ON lapse.undo (expiry, fired_at);
CREATE INDEX ON lapse.undo (keep_until);
