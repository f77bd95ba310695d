"""Checks of PostgreSQL itself, and of Lapse's own schema."""

import time

from lapse.operations.reports.doctor.finding import Findings, ok, problem, warning
from lapse_runtime.postgres import pooler
from lapse_runtime.postgres.connecting import connect
from lapse_runtime.postgres.migrate import require_postgres, require_schema
from lapse_runtime.postgres.pool import Database
from lapse_schemas import migrations

LARGEST_SKEW = 1.0
# Counted in transactions: other roles' start times are hidden, and dead rows come from writes.
OLDEST_SNAPSHOT = 1_000_000

_SERVER = """
SELECT current_setting('server_version') AS version, current_user AS role,
       current_setting('transaction_read_only')::boolean AS is_read_only,
       (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()) AS has_tls,
       $1 = ANY (current_schemas(false)) AS is_on_search_path,
       least(current_setting('max_connections')::integer
                 - current_setting('superuser_reserved_connections')::integer
                 - (SELECT sum(numbackends) FROM pg_stat_database),
             (SELECT rolconnlimit - (SELECT count(*) FROM pg_stat_activity WHERE usename = rolname)
              FROM pg_roles WHERE rolname = session_user AND rolconnlimit >= 0)) + 1 AS room
"""
# Every snapshot is as old as the oldest writer in any database, so at a tie the writer is named.
_OLDEST_SNAPSHOT = """
SELECT greatest(age(backend_xmin), age(backend_xid) + 1) AS age, 'process ' || pid,
       format('SELECT pg_terminate_backend(%s);', pid)
FROM pg_stat_activity
WHERE datname = current_database() OR datname IS NULL OR backend_xid IS NOT NULL
UNION ALL
SELECT age(xmin), 'the replication slot ' || slot_name,
       format('SELECT pg_drop_replication_slot(%L);', slot_name)
FROM pg_replication_slots
UNION ALL
SELECT age(transaction), 'a prepared transaction', format('ROLLBACK PREPARED %L;', gid)
FROM pg_prepared_xacts WHERE database = current_database()
ORDER BY age DESC NULLS LAST LIMIT 1
"""
_MISSING_GRANTS = """
SELECT format('GRANT %s %I TO %I;', rights, nspname, current_user)
FROM pg_namespace own, LATERAL (VALUES
    ('USAGE ON SCHEMA', NOT has_schema_privilege(own.oid, 'USAGE')),
    ('SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA', EXISTS (
        SELECT FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) needed
        WHERE relnamespace = own.oid AND relkind IN ('r', 'v')
          AND NOT has_table_privilege(oid, needed))),
    ('USAGE ON ALL SEQUENCES IN SCHEMA', EXISTS (
        SELECT FROM pg_sequence JOIN pg_class ON oid = seqrelid
        WHERE relnamespace = own.oid AND NOT has_sequence_privilege(seqrelid, 'USAGE'))),
    ('EXECUTE ON ALL FUNCTIONS IN SCHEMA', EXISTS (
        SELECT FROM pg_proc
        WHERE pronamespace = own.oid AND NOT has_function_privilege(oid, 'EXECUTE')))
) AS wanted (rights, is_missing)
WHERE nspname = $1 AND is_missing
"""


async def check_server(db: Database) -> Findings:
    connection = await connect(db.settings, "lapse doctor", cached_statements=0)
    try:
        require_postgres(connection.get_server_version().major)
        [server] = await connection.fetch(_SERVER, db.namespace)
        is_pooled = await pooler.is_pooled(connection)
        is_prepared = await pooler.keeps_prepared_statements(connection)
    finally:
        connection.terminate()
    route = "through a pooler" if is_pooled else "over TLS" if server["has_tls"] else "without TLS"
    yield ok(
        f"Connected to PostgreSQL {server['version'].split()[0]} as {server['role']}, {route}."
    )
    if server["is_read_only"]:
        yield problem("The connection is read-only.", "Point LAPSE_DATABASE_URL at the primary.")
    if not is_prepared:
        yield warning(
            "The pooler does not keep prepared statements, so every statement is planned anew.",
            "Use PgBouncer 1.21 or later, with max_prepared_statements = 200.",
        )
    if not is_pooled and server["room"] < db.settings.database_connections:
        yield warning(
            f"There is room for {server['room']} more connections, and one more process may open "
            f"{db.settings.database_connections}.",
            "Lower LAPSE_DATABASE_CONNECTIONS, or raise max_connections or the role's limit.",
        )
    if server["is_on_search_path"]:
        yield warning(
            f"The schema {db.namespace} is on the search path, so its tables can hide yours.",
            f'ALTER ROLE "{server["role"]}" SET search_path = public;',
        )


async def check_clock(db: Database) -> Findings:
    async with db.session() as session:
        before = time.time()
        there = await session.fetchval("SELECT date_part('epoch', clock_timestamp())")
        after = time.time()
    skew = max(before - there, there - after, 0)
    if skew <= LARGEST_SKEW:
        yield ok(f"This machine's clock is within {LARGEST_SKEW:.0f} s of PostgreSQL's.")
    else:
        yield warning(
            f"This machine's clock is {skew:.0f} s {'behind' if there > after else 'ahead of'} "
            "PostgreSQL's. Deadlines follow PostgreSQL's, but webhook signatures follow this one.",
            "Run NTP on both.",
        )


async def check_snapshots(db: Database) -> Findings:
    [(age, holder, statement)] = await db.fetch(_OLDEST_SNAPSHOT)
    if (age or 0) < OLDEST_SNAPSHOT:
        yield ok("No old snapshot holds vacuum back.")
    else:
        yield warning(
            f"A snapshot {age:,} transactions old, held by {holder}, keeps vacuum from removing "
            "dead rows. Scans slow down as they pile up.",
            f"Let it finish or, if it is abandoned, run: {statement}",
        )


async def check_grants(db: Database) -> Findings:
    if missing := [grant for [grant] in await db.fetch(_MISSING_GRANTS, db.namespace)]:
        yield problem(f"The role lacks rights in the schema {db.namespace}.", "\n".join(missing))
    else:
        yield ok(f"The role lacks no right in the schema {db.namespace}.")


async def check_schema(db: Database) -> Findings:
    await require_schema(db)
    yield ok(f"The schema {db.namespace} is up to date, at version {migrations.VERSION}.")
