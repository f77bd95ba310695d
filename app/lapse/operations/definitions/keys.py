"""Choosing the columns that tell a table's rows apart."""

from collections.abc import Callable

from lapse_runtime.postgres.pool import Session

# For the table and each of its partitions, the columns of the unique indexes that cover every row.
_UNIQUE = """
SELECT indrelid = $1::text::regclass, indrelid, array_agg(attname::text ORDER BY place)
FROM pg_index, unnest((indkey::int2[])[:indnkeyatts - 1]) WITH ORDINALITY AS part (number, place)
     LEFT JOIN LATERAL (
         SELECT attname, attnotnull FROM pg_attribute WHERE attrelid = indrelid AND attnum = number
     ) attribute ON true
WHERE indisunique AND indisvalid AND indpred IS NULL
  AND indrelid IN (SELECT $1::text::regclass UNION
                   SELECT relid FROM pg_partition_tree($1::text::regclass) WHERE isleaf)
GROUP BY indexrelid, indrelid, indisprimary HAVING bool_and(attnotnull IS TRUE)
ORDER BY indisprimary DESC, count(*), indexrelid
"""
_PARTITIONS = "SELECT relid::oid FROM pg_partition_tree($1::text::regclass) WHERE isleaf"
# NULL stands for an expression.
_PARTITIONED_BY = """
SELECT attname::text, bool_and(attnotnull) FROM pg_partition_tree($1::text::regclass)
JOIN pg_partitioned_table ON partrelid = relid CROSS JOIN unnest(partattrs::int2[]) number
LEFT JOIN pg_attribute ON attrelid = partrelid AND attnum = number GROUP BY 1 ORDER BY 1
"""


async def find_key(
    session: Session, table: str, deadline: str | None, is_plain: Callable[[str], bool]
) -> list[str]:
    """The primary key, or else a unique index on NOT NULL columns. ValueError gives the cure."""
    unique = await session.fetch(_UNIQUE, table)
    keys: list[list[str]] = [columns for is_own, _, columns in unique if is_own]
    if not keys and (partitions := {oid for [oid] in await session.fetch(_PARTITIONS, table)}):
        keys = [
            columns
            for _, _, columns in unique
            if partitions <= {oid for _, oid, other in unique if other == columns}
        ]
        if keys:
            more = await _partition_columns(session, table, deadline)
            keys = [list(dict.fromkeys([*columns, *more])) for columns in keys]
    if not keys:
        raise ValueError(
            f"{table} has no primary key, nor a unique index on NOT NULL columns. "
            "Add one, to tell its rows apart."
        )
    if plain := next((columns for columns in keys if all(map(is_plain, columns))), None):
        return plain
    odd = next(name for name in keys[0] if not is_plain(name))
    raise ValueError(f"its key has {odd}, an array or JSON. Use a key of plain values.")


async def _partition_columns(session: Session, table: str, deadline: str | None) -> list[str]:
    """Two partitions may each hold a row with the same key, which these columns tell apart.

    The deadline is left out, since a firing is known by its key and its deadline anyway.
    """
    columns = [
        row
        for row in await session.fetch(_PARTITIONED_BY, table)
        if row[0] != deadline or not row[0]
    ]
    if not all(is_required for _, is_required in columns):
        raise ValueError(
            f"{table} has a key only on each partition, so it must be partitioned by the "
            "deadline or by NOT NULL columns. Otherwise, add a primary key to the table itself."
        )
    return [name for name, _ in columns]
