-- The one way in for timers, from any language. They run with their owner's rights, so that an
-- application needs EXECUTE on them and nothing on Lapse's tables.

CREATE FUNCTION lapse.check_action(action text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM lapse.action known WHERE known.name = check_action.action) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Lapse has no action named %L.', left(action, 100)),
            HINT = 'Define it with `lapse apply`, or start a worker whose app has it.';
    END IF;
END $$;

CREATE FUNCTION lapse.timer_fault(key text, at timestamptz, payload jsonb) RETURNS text
LANGUAGE sql STABLE
RETURN CASE
    WHEN coalesce(octet_length(key), 0) NOT BETWEEN 1 AND 1000
        THEN 'A timer''s key must be 1 to 1,000 bytes long.'
    WHEN at IS NULL OR at NOT BETWEEN '0001-01-02Z' AND '9999-01-01Z'
        THEN 'A timer needs a time between the years 1 and 9998.'
    WHEN payload @? 'strict $.**{65}'
        THEN 'A timer''s payload may be nested at most 64 levels deep.'
    -- PostgreSQL prints JSON with spaces, so this is above the 256 KB that compact JSON may have.
    WHEN octet_length(payload::text) > 393216
        THEN 'A timer''s payload may be at most 256 KB. Store the data elsewhere and pass its id.'
END;

CREATE FUNCTION lapse.set_timer(key text, action text, at timestamptz, payload jsonb DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    fault text := lapse.timer_fault(key, at, payload);
BEGIN
    IF fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = fault;
    END IF;
    PERFORM lapse.check_action(action);
    INSERT INTO lapse.timer (keyed, action, key, run_at, due_at, payload)
    VALUES (true, set_timer.action, set_timer.key, at, at, coalesce(set_timer.payload, '{}'))
    ON CONFLICT (action, key) WHERE keyed
    DO UPDATE SET run_at = excluded.run_at, due_at = excluded.due_at, payload = excluded.payload;
END $$;

CREATE FUNCTION lapse.set_timers(
    keys text[], action text, ats timestamptz[], payloads jsonb[] DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    fault text := (SELECT min(lapse.timer_fault(key, at, payload))
                   FROM unnest(keys, ats, payloads) AS given (key, at, payload));
BEGIN
    IF cardinality(keys) <> ANY (ARRAY[cardinality(ats), cardinality(payloads)]) THEN
        fault := 'The arrays of keys, times and payloads must be equally long.';
    END IF;
    IF fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = fault;
    END IF;
    PERFORM lapse.check_action(action);
    -- In key order, so that two callers cannot deadlock; of a repeated key, the last counts.
    INSERT INTO lapse.timer (keyed, action, key, run_at, due_at, payload)
    SELECT DISTINCT ON (key COLLATE "C")
           true, set_timers.action, key, at, at, coalesce(payload, '{}')
    FROM unnest(keys, ats, payloads) WITH ORDINALITY AS given (key, at, payload, place)
    ORDER BY key COLLATE "C", place DESC
    ON CONFLICT (action, key) WHERE keyed
    DO UPDATE SET run_at = excluded.run_at, due_at = excluded.due_at, payload = excluded.payload;
END $$;

CREATE FUNCTION lapse.cancel_timers(keys text[], action text) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    cancelled integer := 0;
    deleted integer;
BEGIN
    PERFORM lapse.check_action(action);
    -- Twice: a worker that we waited for may have yielded to us and put its timer back.
    FOR pass IN 1..2 LOOP
        -- A lookup for each key: with key = ANY, a plan made for an empty table reads all rows.
        DELETE FROM lapse.timer WHERE id = ANY (ARRAY(
            SELECT (SELECT id FROM lapse.timer
                    WHERE keyed AND timer.action = cancel_timers.action AND timer.key = given)
            FROM unnest(keys) given));
        GET DIAGNOSTICS deleted = ROW_COUNT;
        cancelled := cancelled + deleted;
        EXIT WHEN cancelled = cardinality(keys);
    END LOOP;
    RETURN cancelled;
END $$;

CREATE FUNCTION lapse.cancel_timer(key text, action text) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN lapse.cancel_timers(ARRAY[key], action) > 0;

-- Without these, PostgreSQL would quietly read a zone-less time in the session's zone.
CREATE FUNCTION lapse.refuse_zoneless_time() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_parameter_value USING
        MESSAGE = 'A timer''s time must have a zone.',
        HINT = 'Pass a timestamptz, such as pay_by AT TIME ZONE ''Asia/Seoul''.';
END $$;

CREATE FUNCTION lapse.set_timer(key text, action text, at timestamp, payload jsonb DEFAULT NULL)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'SELECT lapse.refuse_zoneless_time()';

CREATE FUNCTION lapse.set_timer(key text, action text, at date, payload jsonb DEFAULT NULL)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'SELECT lapse.refuse_zoneless_time()';

CREATE FUNCTION lapse.set_timers(
    keys text[], action text, ats timestamp[], payloads jsonb[] DEFAULT NULL
) RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'SELECT lapse.refuse_zoneless_time()';

CREATE FUNCTION lapse.set_timers(
    keys text[], action text, ats date[], payloads jsonb[] DEFAULT NULL
) RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'SELECT lapse.refuse_zoneless_time()';

-- Behind a cursor WITH HOLD, this makes a handler's own COMMIT fail.
CREATE FUNCTION lapse.refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'A transactional handler must not COMMIT: it commits with the claim.';
END $$;
