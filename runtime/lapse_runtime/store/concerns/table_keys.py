"""Expiries whose table no longer has the key that `apply` found."""

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.concerns.concern import Concern

_NOT_UNIQUE = """
SELECT name FROM lapse.definition
JOIN pg_namespace ON starts_with(shape ->> 'table', quote_ident(nspname) || '.')
JOIN pg_class ON relnamespace = pg_namespace.oid AND relkind = 'r'
             AND relname = (parse_ident(shape ->> 'table'))[2]::name
WHERE kind = 'expiry' AND fields ? 'action' AND NOT EXISTS (
    SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisunique
       AND (indkey::int2[])[:indnkeyatts - 1] <@ ARRAY(
           SELECT attnum FROM pg_attribute
           WHERE attrelid = indrelid
             AND shape -> 'key' @> jsonb_build_array(jsonb_build_object('name', attname))))
"""
_CURE = "Its action is still given the old key. Check the action, and run `lapse apply` again."


async def find(db: Database) -> list[Concern]:
    return [
        Concern(
            state="changed",
            name=f"expiry.{name}",
            summary="watches a table whose key has changed",
            cause=_CURE,
        )
        for [name] in await db.fetch(_NOT_UNIQUE)
    ]
