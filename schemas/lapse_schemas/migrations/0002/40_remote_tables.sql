-- Remote actions: a worker offers a due timer, the user's service claims and runs it, and a worker
-- records the outcome. Each step writes a table of its own. So the row that `finish` needs never
-- changes under the caller's snapshot, and no two callers need the same row.

-- A due timer that a worker has cleared to run. The timer stays where it is until it is claimed,
-- so it can still be moved or cancelled. Offers are not truth: workers renew them every 2 s.
CREATE UNLOGGED TABLE lapse.remote_offer (
    timer bigint PRIMARY KEY,
    timer_version xid NOT NULL,  -- the timer's xmin: any change to the timer voids the offer
    catalog_revision bigint NOT NULL,  -- and so does any change to the definitions
    run_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    is_exclusive boolean NOT NULL,  -- a slot of a schedule whose runs must not overlap
    action text COLLATE "C" NOT NULL
) WITH (vacuum_truncate = false);
-- Led by expires_at, so that behind an old snapshot a claim passes only seconds of dead entries.
-- With `timer` in it, a plan made on an empty table would read all of it to look up one timer.
CREATE INDEX ON lapse.remote_offer (action, expires_at, run_at);

-- Each call of `claim` makes one lease. It never expires as a whole: its attempts do, one by one.
CREATE INDEX lease_remote ON lapse.lease (action) WHERE expires_at = 'infinity';

-- An attempt that is under way. It is never updated, and whoever deletes it decides its outcome.
CREATE TABLE lapse.remote_attempt (
    lease bigint NOT NULL,
    timer bigint NOT NULL,
    started_at timestamptz NOT NULL,
    times_out_at timestamptz NOT NULL,
    silence_allowed interval NOT NULL,  -- the action's `lease` when it was claimed
    token text COLLATE "C" PRIMARY KEY
) WITH (vacuum_truncate = false);
CREATE INDEX ON lapse.remote_attempt (lease);

CREATE TABLE lapse.remote_heartbeat (
    token text COLLATE "C" PRIMARY KEY,
    at timestamptz NOT NULL
) WITH (fillfactor = 50, vacuum_truncate = false);

-- How attempts ended, until a worker has turned that into history, a retry or a parked firing.
CREATE TABLE lapse.remote_outcome (
    lease bigint NOT NULL,
    ended_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    timers bigint[] NOT NULL,  -- those of the lease that ended together
    ending text NOT NULL,  -- finished, failed, gave_up, vetoed, released, timed_out or silent
    error text,
    retry_after interval
) WITH (vacuum_truncate = false);
CREATE INDEX ON lapse.remote_outcome (lease);
