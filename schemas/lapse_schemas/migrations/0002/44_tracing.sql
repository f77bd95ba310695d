ALTER TABLE lapse.timer ADD traceparent text;  -- of the span that set it, as W3C Trace Context

-- Links timers that were just set to the caller's trace. As the standard asks, a value that is not
-- well formed is ignored, so tracing can never fail the caller's transaction.
CREATE FUNCTION lapse.trace_timers(keys text[], action text, traceparent text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF traceparent ~ '^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$' THEN
        UPDATE lapse.timer SET traceparent = trace_timers.traceparent WHERE id = ANY (ARRAY(
            SELECT (SELECT id FROM lapse.timer
                    WHERE keyed AND timer.action = trace_timers.action AND timer.key = given)
            FROM unnest(keys) given));
    END IF;
END $$;
