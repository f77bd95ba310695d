-- What needs a person. A row stays until the webhook has accepted the news of its recovery.
CREATE TABLE lapse.alert (
    kind text NOT NULL,  -- parked, broken or stalled
    subject text COLLATE "C" NOT NULL,
    detail text NOT NULL,
    size bigint NOT NULL,
    since timestamptz NOT NULL DEFAULT now(),
    gone_since timestamptz,
    told_at timestamptz,
    told_size bigint,
    PRIMARY KEY (kind, subject)
);

-- When the fleet may send its next message. The producer that moves it on is the one to send.
CREATE TABLE lapse.alert_turn (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    next_at timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO lapse.alert_turn DEFAULT VALUES;
