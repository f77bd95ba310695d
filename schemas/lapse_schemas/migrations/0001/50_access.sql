-- Named tokens for the API and the console. They are random, so a plain digest protects them.
CREATE TABLE lapse.token (
    name text COLLATE "C" PRIMARY KEY,
    role text NOT NULL CHECK (role IN ('viewer', 'operator')),
    digest bytea NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text NOT NULL
);

-- Browsers that are signed in to the console.
CREATE TABLE lapse.sign_in (
    digest bytea PRIMARY KEY,
    token text COLLATE "C" REFERENCES lapse.token ON DELETE CASCADE,  -- NULL for LAPSE_API_TOKEN
    expires_at timestamptz NOT NULL
);
