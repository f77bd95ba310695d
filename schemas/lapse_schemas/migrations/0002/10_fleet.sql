-- The one definition of "alive": heard from within five heartbeats. After that the others take
-- over an instance's share of the work.
CREATE FUNCTION lapse.is_alive(seen_at timestamptz) RETURNS boolean LANGUAGE sql STABLE
RETURN seen_at > statement_timestamp() - interval '1.5s';

-- The `veto` hooks that a worker, or `apply`, has announced. An action runs only on a worker that
-- has all of its own. An empty action stands for every action that is not a Python handler.
CREATE TABLE lapse.veto (
    action text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    PRIMARY KEY (action, name)
);
ALTER TABLE lapse.instance ADD vetoes jsonb NOT NULL DEFAULT '[]';

-- A definition is reported as broken, or as slow: it works, but holds up itself or others.
ALTER TABLE lapse.trouble
    ADD state text NOT NULL DEFAULT 'broken',
    DROP CONSTRAINT trouble_pkey,
    ADD PRIMARY KEY (subject, reporter, state);

CREATE VIEW lapse.reported AS
SELECT DISTINCT ON (state, subject) state, subject, error, since
FROM lapse.trouble
WHERE seen_at > now() - interval '15s'
ORDER BY state, subject, since;

CREATE OR REPLACE VIEW lapse.broken AS
SELECT subject, error, since FROM lapse.reported WHERE state = 'broken';
