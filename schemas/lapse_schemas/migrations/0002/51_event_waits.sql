-- A timer that events can cancel or move waits until their topics have been read.

-- A producer writes this several times a second. If it is lost, timers wait for the next write.
CREATE UNLOGGED TABLE lapse.feed_progress (
    feed integer PRIMARY KEY,
    read_until timestamptz,  -- every record that Kafka had at this time has been read
    obstacle text,  -- why that is not just now
    seen_at timestamptz NOT NULL
) WITH (fillfactor = 20, vacuum_truncate = false);

-- The feeds that each action's timers wait for. A timer may fire if it is due by `fires_until`.
-- While reading is at most two seconds behind, nothing waits, so that timers stay punctual.
CREATE VIEW lapse.awaited_feed AS
SELECT action, feed.id AS feed, feed.definition, topic, is_paused, known.read_until, obstacle,
       seen_at,
       CASE WHEN known.read_until > statement_timestamp() - interval '2s' THEN 'infinity'
            ELSE greatest(known.read_until, '-infinity',
                          statement_timestamp() - (fields ->> 'max_wait')::interval)
       END AS fires_until
FROM lapse.definition written
JOIN lapse.feed ON feed.definition = concat_ws('.', kind, nullif(name, '')) COLLATE "default"
LEFT JOIN lapse.feed_progress progress ON progress.feed = feed.id,
LATERAL (SELECT greatest(progress.read_until, since) AS read_until,
                fields @> '{"enabled": false}' AS is_paused) known,
jsonb_array_elements_text(coalesce(fields -> 'allow', jsonb_build_array(fields -> 'action'))) action
WHERE kind IN ('commands', 'subscription') AND action IS NOT NULL
  AND (NOT is_paused OR fields ? 'cancel_when');

-- The latest deadline that an action's timers may fire for.
CREATE FUNCTION lapse.events_read_until(action text) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET jit = off AS $$
BEGIN
    RETURN (SELECT coalesce(min(fires_until), 'infinity') FROM lapse.awaited_feed awaited
            WHERE awaited.action = events_read_until.action COLLATE "default");
END $$;
