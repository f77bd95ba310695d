-- What a service calls to run remote actions. Like the timer functions, these have their owner's
-- rights. Their planner settings keep a plan that was made on an empty table good on a full one.

CREATE FUNCTION lapse.claim(action text, most integer DEFAULT 1, worker text DEFAULT NULL)
RETURNS TABLE (token text, firing_id text, key text, due_at timestamptz, attempt integer,
               payload jsonb, origin text, source text, traceparent text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    policy jsonb := (SELECT fields FROM lapse.definition
                     WHERE kind = 'action' AND name = claim.action);
    room integer := most;
    started timestamptz := clock_timestamp();
    too_late timestamptz := coalesce(started - (policy ->> 'too_late')::interval, '-infinity');
    chosen bigint[];
    exclusive bigint[];
    new_lease bigint;
    secret text;
BEGIN
    IF (policy -> 'remote' = 'true') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Lapse has no remote action named %L.', left(claim.action, 100)),
            HINT = 'Define it with `remote = true`, and run `lapse apply`.';
    ELSIF (most BETWEEN 1 AND 1000) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'A claim takes 1 to 1,000 firings.';
    ELSIF current_setting('transaction_isolation') NOT LIKE 'read %' THEN
        -- An older snapshot would hide others' claims, and `concurrency` would not hold.
        RAISE invalid_transaction_state USING
            MESSAGE = 'Firings must be claimed under READ COMMITTED.',
            HINT = 'Claim in a short transaction of its own. `finish` works at any level.';
    END IF;

    IF policy ? 'concurrency' THEN
        PERFORM pg_advisory_xact_lock(hashtext('lapse.lease ' || claim.action));
        SELECT least(most, (policy ->> 'concurrency')::integer - coalesce(sum(
            (SELECT count(*) FROM lapse.remote_attempt WHERE remote_attempt.lease = lease.id)), 0))
        INTO room FROM lapse.lease
        WHERE lease.action = claim.action COLLATE "default" AND expires_at = 'infinity';
    END IF;

    SELECT array_agg(id), array_agg(id) FILTER (WHERE is_exclusive) INTO chosen, exclusive
    FROM (
        SELECT id, is_exclusive, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
        FROM (
            SELECT locked.id, is_exclusive, locked.bytes
            FROM lapse.remote_offer offer, LATERAL (
                SELECT id, octet_length(timer.payload::text) AS bytes FROM lapse.timer
                WHERE id = offer.timer AND timer.xmin = timer_version AND timer.due_at >= too_late
                  AND (plan IS NULL
                       OR plan = (SELECT plan FROM lapse.schedule WHERE name = timer.source))
                FOR UPDATE SKIP LOCKED
            ) locked
            WHERE offer.action = claim.action AND expires_at > started
              AND catalog_revision = (SELECT catalog_revision FROM lapse.installation)
            ORDER BY expires_at, run_at LIMIT greatest(room, 0)
        ) offered
    ) weighed WHERE bytes_before < 8388608;

    IF exclusive IS NOT NULL THEN
        -- A slot starts only if its schedule is not running. Otherwise a worker weighs it again.
        WITH first_slots AS (
            SELECT DISTINCT ON (source) source, id FROM lapse.timer
            WHERE id = ANY (exclusive) ORDER BY source, run_at, id
        ), starting AS (
            UPDATE lapse.schedule_run SET started_at = started, ended_at = NULL, leased_timer = id
            FROM first_slots WHERE name = first_slots.source AND name IN (
                SELECT name FROM lapse.schedule_run
                WHERE name IN (SELECT source FROM first_slots) AND leased_timer IS NULL
                FOR UPDATE SKIP LOCKED)
            RETURNING id
        )
        SELECT array_agg(id) INTO chosen FROM unnest(chosen) id
        WHERE id <> ALL (exclusive) OR id IN (TABLE starting);
        DELETE FROM lapse.remote_offer WHERE timer = ANY (exclusive);
    END IF;
    IF chosen IS NULL THEN
        RETURN;
    END IF;

    new_lease := nextval('lapse.lease_id_seq');
    -- A restored backup repeats lease ids, and an old token must not name a new attempt.
    secret := right(gen_random_uuid()::text, 12);
    DELETE FROM lapse.remote_offer WHERE timer = ANY (chosen);
    RETURN QUERY
    WITH taken AS (
        DELETE FROM lapse.timer WHERE id = ANY (chosen)
        RETURNING id, firing_id, key, due_at, run_at, origin, attempt, failures, plan, keyed,
                  traceparent, coalesce(source, timer.action) AS source,
                  concat(new_lease, '-', id, '-', secret) AS token,
                  CASE WHEN origin <> 'schedule' THEN payload ELSE coalesce(
                      (SELECT fields -> 'payload' FROM lapse.definition
                       WHERE kind = 'schedule' AND name = source), '{}') END AS payload
    ), leased AS (
        INSERT INTO lapse.lease (id, action, worker, started_at, expires_at, running, claims)
        OVERRIDING SYSTEM VALUE
        SELECT new_lease, claim.action,
               left(coalesce(nullif(claim.worker, ''), session_user), 200),
               started, 'infinity', chosen,
               json_agg(json_build_array(id, firing_id, key, due_at, payload::text, origin, source,
                                         attempt, failures, plan, keyed, traceparent))::text
        FROM taken
    ), attempts AS (
        INSERT INTO lapse.remote_attempt
        SELECT new_lease, id, started,
               coalesce(started + (policy ->> 'timeout')::interval, 'infinity'),
               coalesce(policy ->> 'lease', '30s')::interval, token
        FROM taken
    )
    SELECT token, firing_id::text, key COLLATE "default", due_at, attempt, payload, origin,
           source COLLATE "default", traceparent
    FROM taken ORDER BY run_at, id;
END $$;

CREATE FUNCTION lapse.heartbeat(tokens text[]) RETURNS text[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off AS $$
DECLARE
    held text[];
BEGIN
    WITH beats AS (
        INSERT INTO lapse.remote_heartbeat
        SELECT token, clock_timestamp() FROM lapse.remote_attempt
        WHERE token = ANY (tokens) AND times_out_at > clock_timestamp()
        ORDER BY token  -- so that two callers cannot deadlock
        ON CONFLICT (token) DO UPDATE SET at = excluded.at
        RETURNING token
    )
    SELECT coalesce(array_agg(token), '{}') INTO held FROM beats;
    RETURN held;
END $$;

-- Ends the attempts that are still held, and returns how many those were.
CREATE FUNCTION lapse.end_attempts(tokens text[], ending text, error text, retry_after interval)
RETURNS integer LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    ended integer;
    moment timestamptz := clock_timestamp();
BEGIN
    WITH held AS (
        DELETE FROM lapse.remote_attempt
        WHERE token = ANY (tokens) AND times_out_at > moment
        RETURNING lease, timer
    ), reported AS (
        INSERT INTO lapse.remote_outcome (lease, timers, ended_at, ending, error, retry_after)
        SELECT lease, array_agg(timer), moment, end_attempts.ending,
               left(end_attempts.error, 2000), end_attempts.retry_after
        FROM held GROUP BY lease
    )
    SELECT count(*) INTO ended FROM held;
    RETURN ended;
END $$;

CREATE FUNCTION lapse.finish_all(tokens text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF lapse.end_attempts(tokens, 'finished', NULL, NULL) IS DISTINCT FROM cardinality(tokens) THEN
        RAISE SQLSTATE 'LA001' USING
            MESSAGE = 'The attempt is no longer held: it has ended, timed out or lost its lease.',
            HINT = 'Roll back its work. If the firing is not done, Lapse runs it again.';
    END IF;
END $$;

CREATE FUNCTION lapse.finish(token text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM lapse.finish_all(ARRAY[token]);
END $$;

CREATE FUNCTION lapse.fail(
    token text, error text, retry boolean DEFAULT true, retry_after interval DEFAULT NULL
) RETURNS boolean LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN lapse.end_attempts(
    ARRAY[token], CASE WHEN retry IS FALSE THEN 'gave_up' ELSE 'failed' END, error,
    least(greatest(retry_after, '0'), '1 day')
) > 0;

CREATE FUNCTION lapse.veto(token text, reason text DEFAULT NULL) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN lapse.end_attempts(ARRAY[token], 'vetoed', reason, NULL) > 0;

CREATE FUNCTION lapse.release(tokens text[]) RETURNS integer
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN lapse.end_attempts(tokens, 'released', NULL, NULL);
