-- `pause_above`. Claims lock an expiry's row here as they end, so they count one at a time.
CREATE TABLE lapse.breaker (
    expiry text COLLATE "C" PRIMARY KEY,
    tripped_at timestamptz,
    -- Rows that were due when a person last resumed it or accepted its backlog. They do not count.
    accepted bigint NOT NULL DEFAULT 0,
    accepted_until timestamptz
) WITH (fillfactor = 20);

-- How many rows fired in each two-hundredth of the period.
CREATE TABLE lapse.breaker_count (
    expiry text COLLATE "C" NOT NULL,
    until timestamptz NOT NULL,
    size bigint NOT NULL,
    PRIMARY KEY (expiry, until)
) WITH (fillfactor = 50);

-- How many more rows may fire now.
CREATE FUNCTION lapse.breaker_room(name text, most bigint, period interval) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    state lapse.breaker;
    since timestamptz := clock_timestamp() - period;
BEGIN
    SELECT * INTO state FROM lapse.breaker WHERE expiry = name;
    IF state.tripped_at IS NOT NULL THEN
        RETURN 0;
    END IF;
    RETURN most + CASE WHEN state.accepted_until > now() THEN state.accepted ELSE 0 END - (
        SELECT coalesce(sum(size), 0) FROM lapse.breaker_count WHERE expiry = name AND until > since
    );
END $$;

-- Count rows that this transaction has fired. If they are too many it fails as a conflict does,
-- which uses up no attempt, and the claim that follows finds no room and pauses the expiry.
CREATE FUNCTION lapse.breaker_add(name text, most bigint, period interval, fired bigint)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
DECLARE
    slice interval := period / 200;
    excused bigint;
BEGIN
    INSERT INTO lapse.breaker (expiry) VALUES (name) ON CONFLICT DO NOTHING;
    SELECT CASE WHEN accepted_until > now() THEN least(accepted, fired) ELSE 0 END INTO excused
    FROM lapse.breaker WHERE expiry = name FOR UPDATE;
    IF fired > lapse.breaker_room(name, most, period) THEN
        RAISE serialization_failure USING MESSAGE = 'more rows than `pause_above` allows';
    END IF;
    UPDATE lapse.breaker SET accepted = accepted - excused WHERE expiry = name AND excused > 0;
    DELETE FROM lapse.breaker_count WHERE expiry = name AND until <= now() - period;
    INSERT INTO lapse.breaker_count AS counted
    VALUES (name, date_bin(slice, clock_timestamp(), 'epoch') + slice, fired - excused)
    ON CONFLICT (expiry, until) DO UPDATE SET size = counted.size + excluded.size;
END $$;
