CREATE TABLE lapse.installation (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id uuid NOT NULL DEFAULT gen_random_uuid(),
    schema_version integer NOT NULL,
    -- Raised by every change to what processes cache. Each claim checks it.
    catalog_revision bigint NOT NULL DEFAULT 1
);
INSERT INTO lapse.installation (schema_version) VALUES (1);

-- A sequence, so that a definition which is deleted and made again never repeats a revision.
CREATE SEQUENCE lapse.revision;

CREATE TABLE lapse.definition (
    kind text NOT NULL,
    name text COLLATE "C" NOT NULL,
    fields jsonb,   -- NULL once deleted by hand, so that applying the same file does not revive it
    applied jsonb,  -- the fields as the file last had them; NULL if it never came from a file
    shape jsonb,    -- an expiry's table, as `apply` found it
    revision bigint NOT NULL DEFAULT nextval('lapse.revision'),
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (kind, name)
);

-- Python actions that a worker, or `apply`, has announced.
CREATE TABLE lapse.handler (
    name text COLLATE "C" PRIMARY KEY,
    transactional boolean NOT NULL
);

CREATE VIEW lapse.action AS
SELECT name FROM lapse.definition WHERE kind = 'action' AND fields IS NOT NULL
UNION
SELECT name FROM lapse.handler;

CREATE TABLE lapse.change (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT now(),
    actor text NOT NULL,
    via text NOT NULL,
    verb text NOT NULL,
    subject text NOT NULL,
    before jsonb,
    after jsonb
);
CREATE INDEX ON lapse.change (subject, id);
CREATE INDEX ON lapse.change (at) WHERE subject LIKE 'timer.%';
