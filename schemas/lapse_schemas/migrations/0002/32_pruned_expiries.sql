-- Expiries that were pruned lately. Until its row here ages out, what an expiry remembers is kept,
-- so that applying it again repeats nothing.
CREATE TABLE lapse.pruned_expiry (
    name text COLLATE "C" PRIMARY KEY,
    fields jsonb NOT NULL,
    shape jsonb NOT NULL,
    keep_until timestamptz NOT NULL
);
