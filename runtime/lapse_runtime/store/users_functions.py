"""Reading the bodies of the functions that users have made in the database."""

from typing import NamedTuple

from lapse_runtime.postgres.pool import Session

_USERS_OIDS = "oid >= 16384"  # lower ones are PostgreSQL's own
_CALLERS = "pg_trigger", "pg_rewrite", "pg_attrdef", "pg_constraint", "pg_policy"

# A query for a text that changes when a function is made, changed, or attached to anything.
FINGERPRINT = f"""
SELECT concat_ws(' ', count(*), sum(xmin::text::bigint),
                 {", ".join(f"(SELECT max(oid) FROM {table})" for table in _CALLERS)})
FROM pg_proc WHERE {_USERS_OIDS}
"""
_FUNCTIONS = f"""
SELECT lower(proname), coalesce(pg_get_function_sqlbody(oid), prosrc),
       EXISTS (SELECT FROM pg_depend
               WHERE refclassid = 'pg_proc'::regclass AND refobjid = pg_proc.oid
                 AND classid = ANY ('{{{",".join(_CALLERS)}}}'::regclass[])),
       oid = ANY (ARRAY(SELECT tgfoid FROM pg_trigger WHERE tgdeferrable AND NOT tgisinternal))
FROM pg_proc
WHERE {_USERS_OIDS} AND pronamespace <> $1::text::regnamespace
  AND prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))
"""


class Function(NamedTuple):
    name: str
    body: str
    is_implicit: bool  # a trigger, view, default, constraint or policy calls it
    is_deferred: bool  # a deferrable trigger calls it


async def read(session: Session) -> list[Function]:
    return [Function(*row) for row in await session.fetch(_FUNCTIONS, f'"{session.namespace}"')]
