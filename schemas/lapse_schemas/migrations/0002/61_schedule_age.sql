-- Runs from before this belong to an earlier schedule of the same name.
ALTER TABLE lapse.schedule ADD created_at timestamptz NOT NULL DEFAULT now();
UPDATE lapse.schedule SET created_at = coalesce(
    (SELECT max(at) FROM lapse.change WHERE subject = 'schedule.' || name AND verb = 'create'),
    'epoch');
