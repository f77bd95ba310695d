CREATE TABLE coupon (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    code text NOT NULL,
    state text NOT NULL DEFAULT 'unused',
    expires_at timestamptz,
    version integer NOT NULL DEFAULT 0
);

INSERT INTO coupon (code, state, expires_at) VALUES
    ('SOON', 'unused', now() + interval '3 seconds'),
    ('OVERDUE', 'unused', now() - interval '1 day'),
    ('SPENT', 'used', now() - interval '1 day'),
    ('NEXT-MONTH', 'unused', now() + interval '1 month'),
    ('FOR-EVER', 'unused', NULL);
