-- The topics that commands and subscriptions are read from.
CREATE TABLE lapse.feed (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    definition text NOT NULL,
    topic text,  -- NULL for the namespace's own topic of commands
    since timestamptz,  -- where reading starts; NULL for the beginning
    UNIQUE (definition, topic)
);
INSERT INTO lapse.feed (definition) VALUES ('commands');

-- Notes when a subscription gains a topic, since it may be long before a producer looks.
CREATE FUNCTION lapse.follow_subscription() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    subject text := 'subscription.' || coalesce(NEW.name, OLD.name);
    topics text[] := ARRAY(SELECT jsonb_array_elements_text(NEW.fields -> 'topics'));
BEGIN
    DELETE FROM lapse.feed WHERE definition = subject AND topic <> ALL (topics);
    INSERT INTO lapse.feed (definition, topic, since)
    SELECT subject, unnest(topics), clock_timestamp() ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER subscription_written AFTER INSERT OR UPDATE ON lapse.definition
FOR EACH ROW WHEN (NEW.kind = 'subscription') EXECUTE FUNCTION lapse.follow_subscription();
CREATE TRIGGER subscription_deleted AFTER DELETE ON lapse.definition
FOR EACH ROW WHEN (OLD.kind = 'subscription') EXECUTE FUNCTION lapse.follow_subscription();

-- How far each partition has been read. It moves in the transaction that sets the timers.
CREATE TABLE lapse.stream (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    feed integer NOT NULL REFERENCES lapse.feed ON DELETE CASCADE,
    topic_id uuid NOT NULL,  -- Kafka's: a topic that is made again has a new one
    partition integer NOT NULL,
    next_offset bigint NOT NULL,
    UNIQUE (feed, topic_id, partition)
) WITH (fillfactor = 50);

-- What events have said about each timer, kept after the timer itself is gone.
CREATE TABLE lapse.event_memory (
    kept_from timestamptz NOT NULL,  -- the later of its last event and its deadline
    action text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    memory bytea NOT NULL,
    PRIMARY KEY (key, action)  -- the column that differs comes first, to halve the comparisons
) WITH (vacuum_truncate = false);

-- Sets and cancels that met a lock. They wait here, so that their partition need not.
CREATE TABLE lapse.postponed (
    id bigint GENERATED ALWAYS AS IDENTITY,
    tries integer NOT NULL DEFAULT 0,
    action text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    instruction bytea NOT NULL,
    PRIMARY KEY (action, key, id)
) WITH (vacuum_truncate = false);

-- Dead letters, until Kafka has taken them.
CREATE TABLE lapse.dead_letter (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    message bytea NOT NULL
) WITH (vacuum_truncate = false);
