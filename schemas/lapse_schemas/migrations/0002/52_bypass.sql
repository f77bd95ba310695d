-- Messages of hints that Kafka cannot carry, until their worker takes them.
CREATE UNLOGGED TABLE lapse.hint (
    id bigint GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT now(),
    worker text COLLATE "C" NOT NULL,
    message bytea NOT NULL,
    PRIMARY KEY (worker, id)
) WITH (vacuum_truncate = false, toast.vacuum_truncate = false);
ALTER TABLE lapse.hint ALTER message SET STORAGE EXTERNAL;  -- it is read once, at once
