-- Nothing here is truth: the fleet writes it all again within a second of a crash.

CREATE UNLOGGED TABLE lapse.instance (
    name text PRIMARY KEY,
    role text NOT NULL,
    version text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL,
    scans boolean NOT NULL,
    partitions integer[] NOT NULL,
    handlers text[] NOT NULL,
    has_kafka boolean NOT NULL
) WITH (fillfactor = 20, vacuum_truncate = false);

-- A worker's word that it is through with a batch of hints. Rows still due are then found again.
CREATE UNLOGGED TABLE lapse.receipt (
    id bigint PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT now()
) WITH (vacuum_truncate = false);

-- Definitions that fail as a whole, for as long as some instance keeps saying so.
CREATE UNLOGGED TABLE lapse.trouble (
    subject text NOT NULL,
    reporter text NOT NULL,
    error text NOT NULL,
    since timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (subject, reporter)
);

CREATE VIEW lapse.broken AS
SELECT DISTINCT ON (subject) subject, error, since
FROM lapse.trouble
WHERE seen_at > now() - interval '15s'
ORDER BY subject, since;
