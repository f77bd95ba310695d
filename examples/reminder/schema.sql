CREATE TABLE trial (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email text NOT NULL,
    has_paid boolean NOT NULL DEFAULT false,
    ends_at timestamptz NOT NULL
);

INSERT INTO trial (email, has_paid, ends_at) VALUES
    ('tomorrow@example.com', false, now() + interval '24 hours 3 seconds'),
    ('paid@example.com', true, now() + interval '23 hours'),
    ('too-late@example.com', false, now() + interval '1 hour'),
    ('next-week@example.com', false, now() + interval '7 days');
