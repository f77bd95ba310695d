-- A subscription with both `unit` and `zone` must now say how its numbers are meant. They were
-- always read as UTC.
UPDATE lapse.definition SET fields = fields || '{"numbers": "utc"}'
WHERE kind = 'subscription' AND fields ?& '{unit,zone}';
UPDATE lapse.definition SET applied = applied || '{"numbers": "utc"}'
WHERE kind = 'subscription' AND applied ?& '{unit,zone}';

ALTER TABLE lapse.stream
    -- Since the subscription was last edited: the records read, and those that a condition matched
    -- or that became dead letters.
    ADD records bigint NOT NULL DEFAULT 0,
    ADD matched bigint NOT NULL DEFAULT 0,
    -- Offsets that Kafka removed before they were read, until a person acknowledges it.
    ADD lost bigint NOT NULL DEFAULT 0,
    ADD lost_at timestamptz;
-- Set when a person has acknowledged that nothing matches, until the next edit.
ALTER TABLE lapse.feed ADD may_match_nothing boolean NOT NULL DEFAULT false;

CREATE FUNCTION lapse.count_records_afresh() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE lapse.feed SET may_match_nothing = false WHERE definition = 'subscription.' || NEW.name;
    UPDATE lapse.stream SET records = 0, matched = 0
    WHERE feed IN (SELECT id FROM lapse.feed WHERE definition = 'subscription.' || NEW.name);
    RETURN NULL;
END $$;
CREATE TRIGGER subscription_conditions_edited AFTER UPDATE ON lapse.definition FOR EACH ROW
WHEN (NEW.kind = 'subscription' AND (OLD.fields -> 'set_when', OLD.fields -> 'cancel_when')
                   IS DISTINCT FROM (NEW.fields -> 'set_when', NEW.fields -> 'cancel_when'))
EXECUTE FUNCTION lapse.count_records_afresh();

-- The whole record behind each dead letter, until it is replayed, discarded or too old.
CREATE TABLE lapse.refused_record (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    feed integer NOT NULL REFERENCES lapse.feed ON DELETE CASCADE,
    refused_at timestamptz NOT NULL DEFAULT now(),
    reason text NOT NULL,
    detail text NOT NULL,
    record bytea NOT NULL  -- MessagePack
) WITH (vacuum_truncate = false);
CREATE INDEX ON lapse.refused_record (feed, id);
