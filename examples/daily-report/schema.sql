CREATE TABLE sale (amount integer NOT NULL, sold_at timestamptz NOT NULL);
CREATE TABLE daily_report (up_to timestamptz NOT NULL, sales integer NOT NULL, revenue bigint NOT NULL);

INSERT INTO sale VALUES
    (120, now() - interval '1 hour'),
    (80, now() - interval '5 hours'),
    (999, now() - interval '3 days');
