-- The one definition of "alive": heard from within five heartbeats. After that the others take
-- over an instance's share of the work.
CREATE FUNCTION lapse.is_alive(seen_at timestamptz) RETURNS boolean LANGUAGE sql STABLE
RETURN seen_at > statement_timestamp() - interval '1.5s';
