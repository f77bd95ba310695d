-- A runner's token can claim and end the firings of the named remote actions, and nothing else.
ALTER TABLE lapse.token
    ADD actions text[] NOT NULL DEFAULT '{}',
    DROP CONSTRAINT token_role_check,
    ADD CONSTRAINT token_role_check CHECK (role IN ('viewer', 'operator', 'runner'));
