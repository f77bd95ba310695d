-- While the webhook refuses: how many times in a row, when it was last tried, and what it said.
ALTER TABLE lapse.alert_turn
    ADD refusals integer NOT NULL DEFAULT 0,
    ADD tried_at timestamptz,
    ADD refusal text;
