"""The other rows that foreign keys change when an expiry changes its own."""

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.scan_sql import DeadlineSql
from lapse_schemas import sql_text

# Each step is a table, and the columns that change in it, or NULL where its rows are deleted.
_REACHED = """
WITH RECURSIVE reached (relation, columns, is_start) AS (
    SELECT $1::text::regclass::oid, $2::text[] COLLATE "C", true
    UNION
    SELECT coalesce(pg_partition_root(conrelid), conrelid),
           CASE WHEN columns IS NOT NULL OR confdeltype <> 'c' THEN ARRAY(
               SELECT lower(attname) FROM pg_attribute
               WHERE attrelid = conrelid AND attnum = ANY (conkey)) END,
           false
    FROM reached JOIN pg_constraint
      ON contype = 'f' AND relation IN (confrelid, pg_partition_root(confrelid))
    WHERE CASE WHEN columns IS NULL THEN confdeltype IN ('c', 'n', 'd')
          ELSE confupdtype IN ('c', 'n', 'd') AND EXISTS (
              SELECT FROM pg_attribute
              WHERE attrelid = confrelid AND attnum = ANY (confkey)
                AND lower(attname) = ANY (columns))
          END
)
SELECT DISTINCT CASE WHEN columns IS NULL THEN 'deletes from ' ELSE 'updates ' END
                || format('%I.%I', nspname, relname)
FROM reached JOIN pg_class ON pg_class.oid = relation
JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE NOT is_start ORDER BY 1
"""


async def cascades(session: Session, sql: DeadlineSql) -> list[str]:
    """Such as "deletes from public.line", for each table that is reached."""
    if sql.expiry.is_reminder:
        return []
    columns = sorted(sql_text.assigned_columns(sql.expiry.set)) if sql.expiry.set else None
    return [effect for [effect] in await session.fetch(_REACHED, sql.shape.table, columns)]
