"""Finding a key in history without reading all of it."""

from lapse_runtime.postgres.pool import Database

KEYS_IN_A_BLOCK = 2_000
KEYS_AT_ONCE = 20_000
_LAST_INDEXED = "(SELECT coalesce(max(last_id), 0) FROM lapse.run_block)"

# Runs commit slightly out of the order of their ids, so the last minute's are left for later.
_EXTEND = f"""
WITH following AS (
    SELECT id, keys, sum(size) OVER so_far - size AS keys_before,
           max(ended_at) OVER so_far < now() - interval '1 minute' AS is_settled
    FROM (SELECT * FROM lapse.run WHERE id > {_LAST_INDEXED} ORDER BY id LIMIT 5000) oldest
    WINDOW so_far AS (ORDER BY id)
)
INSERT INTO lapse.run_block
SELECT min(id), max(id), array_agg(lapse.key_hash(key))
FROM following, unnest(keys) key WHERE is_settled AND keys_before < {KEYS_AT_ONCE}
GROUP BY keys_before / {KEYS_IN_A_BLOCK}
ON CONFLICT DO NOTHING
"""
_PRUNE = """
DELETE FROM lapse.run_block WHERE last_id IN (
    SELECT last_id FROM lapse.run_block
    WHERE last_id < (SELECT min(id) FROM lapse.run) ORDER BY last_id LIMIT 200)
"""


async def keep_up(db: Database) -> bool:
    """Take one step after new and pruned history. Return whether more may be waiting."""
    return max(await db.execute(_EXTEND), await db.execute(_PRUNE)) > 1


def runs_with_key(key: str, before: str, condition: str) -> str:
    """A query for the runs that hold a key, newest first. Each argument is SQL. Add a LIMIT.

    It reads the runs that are not indexed yet, and then only blocks that have the key's hash.
    """
    return f"""
        WITH blocks AS MATERIALIZED (
            SELECT {_LAST_INDEXED} + 1 AS first_id, {before} - 1 AS last_id
            UNION ALL
            SELECT first_id, least(last_id, {before} - 1) FROM lapse.run_block
            WHERE hashes @> ARRAY[lapse.key_hash({key})]
        )
        SELECT run.* FROM (SELECT * FROM blocks ORDER BY first_id DESC) newest_first, LATERAL (
            SELECT * FROM lapse.run
            WHERE id BETWEEN first_id AND last_id AND {condition} AND {key} = ANY (keys)
            ORDER BY id DESC OFFSET 0
        ) run"""
