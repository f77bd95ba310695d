-- The keys and deadlines for which an expiry's action has committed, so that it does not commit
-- again when an application writes an old deadline back.
CREATE TABLE lapse.fired (
    deadline timestamptz NOT NULL,  -- before `offset`
    fired_at timestamptz NOT NULL DEFAULT now(),
    times integer NOT NULL DEFAULT 1,
    expiry text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    PRIMARY KEY (deadline, key, expiry)  -- the columns that differ come first, to compare less
);
CREATE INDEX ON lapse.fired (fired_at);

-- The latest firing of some rows of the last minute, and how many came straight before it. A row
-- that something makes due again each time is found by this.
CREATE UNLOGGED TABLE lapse.streak (
    due_at timestamptz NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    ended_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    step float8 NOT NULL DEFAULT 0,  -- seconds since the due time before
    firings integer NOT NULL DEFAULT 1,
    expiry text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    PRIMARY KEY (key, expiry)
) WITH (vacuum_truncate = false);

-- Firings whose Python code a worker has started inside a transaction. This commits on its own,
-- so it remains if the code ends the process, and takes the transaction with it.
CREATE UNLOGGED TABLE lapse.started (
    id bigint PRIMARY KEY,
    source text COLLATE "C" NOT NULL,  -- such as expiry.coupons or action.mail
    worker text NOT NULL,
    rows text[] NOT NULL
) WITH (vacuum_truncate = false, toast.vacuum_truncate = false);
ALTER TABLE lapse.started ALTER rows SET STORAGE EXTERNAL;
CREATE INDEX ON lapse.started (source);

-- Firings whose last try ended without an outcome. This stands apart from the timer, because a
-- write to that would abort an application that cancels it under REPEATABLE READ.
CREATE TABLE lapse.setback (
    source text COLLATE "C" NOT NULL,
    row text COLLATE "C" NOT NULL,  -- a timer's id, or the key of a user's row
    state text NOT NULL,  -- locked, broken, blocking or suspect
    cause text NOT NULL,
    times integer NOT NULL DEFAULT 1,
    deaths integer NOT NULL DEFAULT 0,  -- of processes that were running it
    took float8 NOT NULL DEFAULT 0,  -- seconds that the last try had run
    since timestamptz NOT NULL DEFAULT clock_timestamp(),
    until timestamptz NOT NULL DEFAULT clock_timestamp(),  -- it is not tried before
    PRIMARY KEY (source, row)
) WITH (vacuum_truncate = false);

-- Runs one firing's statements in one call, so that a batch of firings can share a pipeline. Each
-- statement has five places in `arguments`. It has the caller's rights and search path.
DROP FUNCTION lapse.run_statement;
CREATE FUNCTION lapse.run_statements(statements text[], arguments text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    FOR n IN 1..cardinality(statements) LOOP
        EXECUTE statements[n] USING arguments[5 * n - 4], arguments[5 * n - 3],
            arguments[5 * n - 2], arguments[5 * n - 1], arguments[5 * n];
    END LOOP;
END $$;
