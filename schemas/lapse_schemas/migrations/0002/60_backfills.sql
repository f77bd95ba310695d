-- Past slots of a schedule that are being run again. Only one is a timer at a time, and its end
-- makes the next one. That keeps them in order, and lets other work go between them.
CREATE TABLE lapse.backfill (
    name text COLLATE "C" PRIMARY KEY,
    timer bigint NOT NULL UNIQUE DEFAULT nextval('lapse.timer_id_seq'),  -- of slots[done + 1]
    done integer NOT NULL DEFAULT 0,
    started_at timestamptz NOT NULL DEFAULT now(),
    slots timestamptz[] NOT NULL
);
