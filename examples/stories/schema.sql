CREATE TABLE story (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    caption text NOT NULL,
    is_visible boolean NOT NULL DEFAULT true,
    created_at timestamp NOT NULL  -- local time in Seoul
);

INSERT INTO story (caption, created_at) VALUES
    ('almost a day old', now() AT TIME ZONE 'Asia/Seoul' - interval '23:59:57'),
    ('from last night', now() AT TIME ZONE 'Asia/Seoul' - interval '20 hours');
