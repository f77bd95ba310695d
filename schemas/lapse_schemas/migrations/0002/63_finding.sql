-- What lets people find failed work. Firings that succeed add nothing to these indexes.
CREATE INDEX timer_retry ON lapse.timer (action, key) WHERE attempt > 1;
CREATE INDEX mark_failed ON lapse.mark (expiry, deadline, key) WHERE state IN ('retrying', 'parked');
CREATE INDEX ON lapse.failure (key);
CREATE INDEX ON lapse.run (source, id) WHERE outcome = 'failed';

-- An index of history's keys, which a producer builds later, so that claims do not pay for it.
-- A block is a stretch of runs, with a hash of each key that is in them.
CREATE TABLE lapse.run_block (
    first_id bigint NOT NULL,
    last_id bigint PRIMARY KEY,
    hashes integer[] NOT NULL
);
ALTER TABLE lapse.run_block ALTER hashes SET STORAGE EXTERNAL;
CREATE INDEX ON lapse.run_block USING gin (hashes);

-- Twenty bits keep the index small, and still rule out 99.6% of the largest runs.
CREATE FUNCTION lapse.key_hash(key text) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN hashtext(key COLLATE "C") & 1048575;
