-- A role that may set timers may also use their new functions. Without this, `lapse.set_timer` in
-- Python would be refused inside a span, where it also calls `trace_timers`.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('GRANT EXECUTE ON FUNCTION %s TO %s',
                      added.oid::regprocedure, grantee::regrole)
        FROM pg_proc known, aclexplode(known.proacl), pg_proc added
        WHERE known.oid = 'lapse.set_timer(text, text, timestamptz, jsonb)'::regprocedure
          AND grantee <> 0 AND added.pronamespace = known.pronamespace AND added.proacl IS NULL
          AND added.proname ~ '^(set|cancel|trace)_timers?$'
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
