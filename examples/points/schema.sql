CREATE TABLE point_grant (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    member_id bigint NOT NULL,
    remaining integer NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE point_ledger (
    member_id bigint NOT NULL,
    grant_id bigint NOT NULL REFERENCES point_grant,
    amount integer NOT NULL,
    reason text NOT NULL,
    at timestamptz NOT NULL
);

INSERT INTO point_grant (member_id, remaining, expires_at) VALUES
    (1, 300, now() + interval '3 seconds'),
    (1, 500, now() + interval '1 year'),
    (2, 0, now() - interval '1 day'),
    (2, 40, now() - interval '1 hour');
