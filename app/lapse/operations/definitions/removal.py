"""The statements that would remove Lapse, or its spare indexes, from a database."""

from lapse_runtime.postgres.pool import Database
from lapse_schemas.sql_text import quote_name

# What `apply` makes beside a user's table is named <table>_lapse_<8 hex digits>.
_OURS = "'_lapse_[0-9a-f]{8}$'"
# Dropping the index of a partitioned table drops its partitions' too, and cannot be concurrent.
_INDEXES = f"""
SELECT 1, format('DROP INDEX %s%I.%I', CASE WHEN relkind = 'i' THEN 'CONCURRENTLY ' END,
                 nspname, relname)
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('i', 'I') AND NOT relispartition AND relname ~ {_OURS}"""
_SPARE_INDEXES = f"""{_INDEXES} AND pg_class.oid NOT IN (
    SELECT coalesce(pg_partition_root(oid)::oid, oid) FROM pg_class WHERE relname = ANY ($1))
ORDER BY 2
"""
_BESIDE_TABLES = f"""{_INDEXES}
UNION ALL
SELECT 2, format('DROP FUNCTION %I.%I', nspname, proname)
FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
WHERE proname ~ {_OURS} AND nspname <> $1
ORDER BY 1, 2
"""
_OTHER_INSTALLATIONS = """
SELECT nspname FROM pg_attribute
JOIN pg_class ON pg_class.oid = attrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relname = 'installation' AND attname = 'catalog_revision' AND nspname <> $1 ORDER BY 1
"""


async def spare_indexes(db: Database, wanted: set[str]) -> list[str]:
    """SQL that drops those of Lapse's indexes that are not named in `wanted`."""
    if await db.fetch(_OTHER_INSTALLATIONS, db.namespace):  # whose expiries may use them
        return []
    return [f"{statement};" for _, statement in await db.fetch(_SPARE_INDEXES, list(wanted))]


async def removal_script(db: Database) -> str:
    """SQL for the tables' owner to run, once every Lapse process has stopped."""
    drops = [f"{statement};" for _, statement in await db.fetch(_BESIDE_TABLES, db.namespace)]
    others = [name for [name] in await db.fetch(_OTHER_INSTALLATIONS, db.namespace)]
    if others and drops:
        warning = f"Lapse also runs here as {', '.join(map(repr, others))}, which may use these:"
        drops = [f"-- {line}" for line in "\n".join([warning, *drops]).splitlines()]
    return "\n".join(
        [
            "-- Stop every Lapse process first. Timers that have not fired are lost.",
            *drops,
            f"DROP SCHEMA {quote_name(db.namespace)} CASCADE;",
            f"-- In Kafka, delete the topics and consumer groups named {db.namespace}.*",
        ]
    )
