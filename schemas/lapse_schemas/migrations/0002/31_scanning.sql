-- Reading a user's table when `where` raises an error on some of its rows.

CREATE TYPE lapse.candidate AS (relation oid, tid tid, key text, due_at timestamptz, deadline text);

-- The candidates that pass `test`, with those on which it fails. Halving finds the latter.
CREATE FUNCTION lapse.passing(test text, candidates lapse.candidate[]) RETURNS lapse.candidate[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    passed lapse.candidate[];
    half integer := cardinality(candidates) / 2;
BEGIN
    EXECUTE test INTO passed USING candidates;
    RETURN passed;
EXCEPTION
    WHEN lock_not_available OR deadlock_detected THEN
        RAISE;
    WHEN OTHERS THEN
        IF half = 0 THEN
            RETURN candidates;
        END IF;
        RETURN lapse.passing(test, candidates[:half]) || lapse.passing(test, candidates[half + 1:]);
END $$;

-- The first `most` rows that match an expiry's `where` or make it fail, in the expiry's zone.
-- `direct` asks for them plainly. If that fails, `relaxed` lists candidates by the safe part of
-- `where` alone, and `test` tries all of it on them. The arguments after `zone` are theirs.
CREATE FUNCTION lapse.matching(
    direct text, relaxed text, test text, zone text,
    after timestamptz, until timestamptz, most bigint,
    last_deadline text = NULL, last_key text = NULL
) RETURNS SETOF lapse.candidate LANGUAGE plpgsql STABLE AS $$
DECLARE
    own_zone text := current_setting('timezone');
    matches lapse.candidate[];
    batch lapse.candidate[] := '{}';
    candidate lapse.candidate;
BEGIN
    PERFORM set_config('timezone', coalesce(zone, own_zone), true);
    BEGIN
        EXECUTE format('SELECT ARRAY(SELECT found::%s FROM %s found)', pg_typeof(candidate), direct)
        INTO matches USING after, until, most, last_deadline, last_key;
    EXCEPTION
        WHEN lock_not_available OR deadlock_detected THEN
            RAISE;
        WHEN OTHERS THEN
            -- An error that needs no row is the definition's, and goes to the caller.
            EXECUTE test INTO matches USING batch;
            FOR candidate IN
                EXECUTE relaxed USING after, until, most, last_deadline, last_key
            LOOP
                batch := batch || candidate;
                IF cardinality(batch) = 1000 THEN
                    matches := matches || lapse.passing(test, batch);
                    batch := '{}';
                    EXIT WHEN cardinality(matches) >= most;
                END IF;
            END LOOP;
            matches := matches || lapse.passing(test, batch);
    END;
    PERFORM set_config('timezone', own_zone, true);
    RETURN QUERY SELECT * FROM unnest(matches) LIMIT most;
END $$;

-- Rows that an expiry leaves alone, as its scan last counted them.
CREATE UNLOGGED TABLE lapse.left_alone (
    expiry text COLLATE "C" NOT NULL,
    reason text NOT NULL,  -- before-1980, finer-unit or uncomputable
    count integer NOT NULL,
    example text NOT NULL,  -- one row's key
    revision bigint NOT NULL,  -- of the definition. An edit voids the count.
    since timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (expiry, reason)
);
