-- The timer functions again, for keys that are integers or UUIDs. Each hands its arguments to the
-- function for text keys, so a time without a zone is refused here too.
--
-- Those for arrays take the action as bpchar. PostgreSQL prefers text, so a call whose parameters
-- have no types still goes to the function for text keys, and is not ambiguous.
DO $$
DECLARE
    key_type text;
    time_type text;
    definer constant text := 'LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp';
BEGIN
    FOREACH key_type IN ARRAY ARRAY['bigint', 'uuid'] LOOP
        FOREACH time_type IN ARRAY ARRAY['timestamptz', 'timestamp', 'date'] LOOP
            EXECUTE format($create$
                CREATE FUNCTION lapse.set_timer(
                    key %1$s, action text, at %2$s, payload jsonb DEFAULT NULL
                ) RETURNS void %3$s AS 'SELECT lapse.set_timer($1::text, $2, $3, $4)';
                CREATE FUNCTION lapse.set_timers(
                    keys %1$s[], action bpchar, ats %2$s[], payloads jsonb[] DEFAULT NULL
                ) RETURNS void %3$s AS 'SELECT lapse.set_timers($1::text[], $2::text, $3, $4)'
            $create$, key_type, time_type, definer);
        END LOOP;
        EXECUTE format($create$
            CREATE FUNCTION lapse.cancel_timer(key %1$s, action text) RETURNS boolean %2$s
            AS 'SELECT lapse.cancel_timer($1::text, $2)';
            CREATE FUNCTION lapse.cancel_timers(keys %1$s[], action bpchar) RETURNS integer %2$s
            AS 'SELECT lapse.cancel_timers($1::text[], $2::text)'
        $create$, key_type, definer);
    END LOOP;
END $$;
