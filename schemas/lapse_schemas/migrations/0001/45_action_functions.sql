-- Gives all statements of an `sql` action one shape, so that they can share a pipeline and still
-- keep their order. It has the caller's rights and search path, as the statement itself would.
CREATE FUNCTION lapse.run_statement(statement text, arguments text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement USING arguments[1], arguments[2], arguments[3], arguments[4], arguments[5];
END $$;
