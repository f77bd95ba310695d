-- Each table counts how often Lapse acted on a row, so that doing something twice would show.
CREATE SCHEMA IF NOT EXISTS shop;

CREATE TABLE IF NOT EXISTS shop.coupon (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    code text NOT NULL,
    expires_at timestamptz NOT NULL,
    is_used boolean NOT NULL DEFAULT false,
    redeemed_at timestamptz,
    expired_at timestamptz,
    times_expired integer NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS coupon_due ON shop.coupon (expires_at, id) WHERE NOT is_used;

CREATE TABLE IF NOT EXISTS shop.story (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at timestamptz NOT NULL,
    is_visible boolean NOT NULL DEFAULT true,
    hidden_at timestamptz,
    times_hidden integer NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS story_due ON shop.story (created_at, id) WHERE is_visible;

CREATE TABLE IF NOT EXISTS shop.orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    pay_by timestamptz NOT NULL,
    paid_at timestamptz,
    cancelled_at timestamptz,
    times_cancelled integer NOT NULL DEFAULT 0
);

CREATE TABLE IF NOT EXISTS shop.report (
    slot timestamptz NOT NULL,
    paid_orders bigint NOT NULL,
    written_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
