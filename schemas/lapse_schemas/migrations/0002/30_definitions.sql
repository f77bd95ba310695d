ALTER TABLE lapse.definition
    -- The team whose files may change and prune it.
    ADD owner text,
    -- A schedule that was paused with its group, and so is resumed with it.
    ADD paused_with_group boolean NOT NULL DEFAULT false;
