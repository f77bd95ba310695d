-- The application under test. It keeps its own book of what it asked for, in the transaction that
-- asks, and every effect adds to a count, so a second one shows.

CREATE SEQUENCE serial;

-- `fate` is 'once', 'never' after an accepted cancel or move, or 'either' where a move came after
-- the deadline and so may have made a new timer.
CREATE TABLE promise (
    key text COLLATE "C" NOT NULL DEFAULT nextval('serial'),
    due_at timestamptz NOT NULL,
    kind text NOT NULL,
    fate text NOT NULL DEFAULT 'once',
    told_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (key, due_at)
);
CREATE INDEX ON promise (kind, due_at);

CREATE TABLE effect (
    key text COLLATE "C" NOT NULL,
    due_at timestamptz NOT NULL,
    firing_id text NOT NULL,
    attempt integer,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    is_outside boolean NOT NULL DEFAULT false
);

-- Coupons come by the million, so each row is its own promise and its own effect.
CREATE TABLE coupon (
    id bigint PRIMARY KEY DEFAULT nextval('serial'),
    expires_at timestamptz NOT NULL,
    told_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    done_at timestamptz,
    n integer NOT NULL DEFAULT 0,
    is_used boolean NOT NULL DEFAULT false,
    is_redeemed boolean NOT NULL DEFAULT false,
    is_bad boolean NOT NULL DEFAULT false CHECK (NOT is_bad OR n = 0)
);
CREATE INDEX ON coupon (expires_at, id) WHERE NOT is_used;

CREATE TABLE session (key text PRIMARY KEY, ends_at timestamptz, is_live boolean DEFAULT true);
CREATE INDEX ON session (ends_at, key) WHERE is_live;
CREATE TABLE story (LIKE session INCLUDING ALL);
CREATE TABLE trial (LIKE session INCLUDING ALL);
CREATE TABLE voucher (LIKE session INCLUDING ALL);

CREATE TABLE purchase (key text PRIMARY KEY, touches integer NOT NULL DEFAULT 0);

-- Mostly soon, at times past the look-ahead, and one in fifty overdue when it is written.
CREATE FUNCTION some_time() RETURNS timestamptz LANGUAGE sql
RETURN clock_timestamp() + CASE WHEN random() < 0.02 THEN -random() * interval '1 hour'
                                ELSE random() ^ 3 * interval '5.5s' END;

CREATE FUNCTION promise(kind text, dues timestamptz[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    keys text[];
BEGIN
    WITH made AS (INSERT INTO promise (kind, due_at) SELECT promise.kind, unnest(dues) RETURNING *)
    SELECT array_agg(key), array_agg(due_at) INTO keys, dues FROM made;
    IF to_regclass(kind) IS NULL THEN
        PERFORM lapse.set_timers(keys, kind, dues);
    ELSE
        EXECUTE format('INSERT INTO %I (key, ends_at) SELECT * FROM unnest($1, $2)', kind)
        USING keys, dues;
    END IF;
END $$;

CREATE PROCEDURE add_deadlines(coupons integer, kinds text[], of_each integer)
LANGUAGE plpgsql AS $$
DECLARE
    kind text;
    instant timestamptz := some_time();
BEGIN
    INSERT INTO coupon (expires_at) SELECT some_time() FROM generate_series(1, coupons);
    IF random() < 0.01 THEN  -- a crowd
        INSERT INTO coupon (expires_at) SELECT instant FROM generate_series(1, 10 * coupons);
    END IF;
    FOREACH kind IN ARRAY kinds LOOP
        PERFORM promise(kind, ARRAY(SELECT some_time() FROM generate_series(1, of_each)));
    END LOOP;
END $$;

-- Half of all changes race with the claim. The rest come while a worker holds the hint.
CREATE FUNCTION near_now() RETURNS timestamptz LANGUAGE sql
RETURN clock_timestamp() + CASE WHEN random() < 0.5 THEN interval '-10ms'
                                ELSE random() * interval '3s' END;

CREATE PROCEDURE change_coupons(how_many integer) LANGUAGE plpgsql AS $$
DECLARE
    after timestamptz := near_now();
BEGIN
    UPDATE coupon
    SET is_used = id % 2 = 0, is_redeemed = id % 2 = 0, told_at = clock_timestamp(),
        expires_at = CASE WHEN id % 2 = 0 THEN expires_at ELSE some_time() END
    WHERE NOT is_used AND id = ANY (ARRAY(
        SELECT id FROM coupon WHERE NOT is_used AND expires_at > after
        ORDER BY expires_at LIMIT how_many));
END $$;

CREATE PROCEDURE change_one(of_kind text) LANGUAGE plpgsql AS $$
DECLARE
    after timestamptz := near_now();
    moved_to timestamptz := CASE WHEN random() < 0.5 THEN some_time() END;
    chosen promise;
    accepted boolean;
BEGIN
    SELECT * INTO chosen FROM promise WHERE kind = of_kind AND fate = 'once' AND due_at > after
    ORDER BY due_at LIMIT 1;
    IF NOT FOUND THEN
        RETURN;
    ELSIF to_regclass(of_kind) IS NOT NULL THEN
        EXECUTE format('UPDATE %I SET ends_at = coalesce($2, ends_at), is_live = $2 IS NOT NULL
                        WHERE key = $1 AND is_live RETURNING true', of_kind)
        INTO accepted USING chosen.key, moved_to;
        IF accepted IS NULL THEN
            RETURN;
        END IF;
        accepted := CASE WHEN of_kind <> 'trial' THEN true END;  -- a reminder leaves no trace
    ELSIF moved_to IS NULL THEN
        accepted := lapse.cancel_timer(chosen.key, of_kind);
    ELSE
        PERFORM lapse.set_timer(chosen.key, of_kind, moved_to);
    END IF;
    UPDATE promise
    SET fate = CASE WHEN accepted OR clock_timestamp() < due_at THEN 'never'
                    WHEN accepted IS NULL THEN 'either' ELSE 'once' END
    WHERE (key, due_at) = (chosen.key, chosen.due_at);
    IF moved_to IS NOT NULL THEN
        INSERT INTO promise (key, kind, due_at) VALUES (chosen.key, of_kind, moved_to);
    END IF;
END $$;
