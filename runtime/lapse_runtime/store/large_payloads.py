"""Reading payloads so that a batch is bounded in bytes.

A claim reads small payloads with their rows. It reads the others afterwards, until it has enough,
and leaves the remaining rows for the next transaction.
"""

from lapse_schemas import limits

SMALL = 2_000  # bytes: about what PostgreSQL stores in the row, uncompressed
BATCH_BYTES = 4 * 2**20


def is_small(columns: list[str]) -> str:
    """An SQL test of these columns that does not read their values."""
    sizes = " + ".join(f"coalesce(pg_column_size({column}), 0)::bigint" for column in columns)
    compressed = ", ".join(f"pg_column_compression({column})" for column in columns)
    return f"({sizes} <= {SMALL} AND coalesce({compressed}) IS NULL)"


def read_in_turn(payload: str) -> str:
    """A query for the payloads of the first rows of the array $1; NULL for one past the limit.

    `payload` is a query for the text of the row whose place in the array is `lapse_place`.
    """
    return f"""
        WITH RECURSIVE lapse_read (lapse_place, lapse_payload, lapse_bytes) AS (
            SELECT 1, '', 0::bigint
            UNION ALL
            SELECT lapse_place + 1, CASE WHEN size <= {limits.COLUMNS_BYTES} THEN text END,
                   lapse_bytes + size
            FROM lapse_read, LATERAL (SELECT ({payload}) AS text OFFSET 0) lapse_one,
                 octet_length(text) size
            WHERE lapse_place <= cardinality($1) AND lapse_bytes < {BATCH_BYTES}
        )
        SELECT lapse_payload FROM lapse_read WHERE lapse_place > 1 ORDER BY lapse_place"""
