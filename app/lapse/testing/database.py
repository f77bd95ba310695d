"""An installation of Lapse whose clock a test can set.

PostgreSQL looks in pg_catalog first, unless the search path names it. With a schema of our own
ahead of it, `now()` and its relatives are ours, for Lapse's SQL and for the definitions' alike.
"""

from datetime import datetime
from urllib.parse import parse_qsl, quote, urlencode

from pydantic import SecretStr

from lapse_runtime.postgres.migrate import migrate
from lapse_runtime.postgres.pool import Database
from lapse_schemas.errors import LapseError
from lapse_schemas.settings import Settings

_TIME_FUNCTIONS = "now", "transaction_timestamp", "statement_timestamp", "clock_timestamp"

_RESET = """
SELECT (SELECT 'TRUNCATE ' || string_agg(oid::regclass::text, ', ') FROM pg_class
        WHERE relnamespace = schema AND relkind = 'r' AND relname <> 'installation'),
       (SELECT string_agg(format('ALTER FUNCTION %s SET search_path = %s, pg_catalog, pg_temp',
                                 oid::regprocedure, $2::text), ';')
        FROM pg_proc WHERE pronamespace = schema AND proconfig::text LIKE '%search_path=pg_c%')
FROM to_regnamespace(quote_ident($1)) AS schema
"""


def _clock(namespace: str) -> str:
    return f'"{namespace}_test_clock"'


async def install(settings: Settings) -> Settings:
    """Install Lapse, or empty what an earlier test left. Return settings that use its clock."""
    namespace, clock = settings.namespace, _clock(settings.namespace)
    async with Database(settings) as db, db.transaction() as session:
        [(has_lapse, has_clock, search_path)] = await session.fetch(
            """SELECT to_regclass('lapse.installation') IS NOT NULL,
                      to_regnamespace($1) IS NOT NULL, current_setting('search_path')""",
            clock,
        )
        if has_lapse and not has_clock:
            raise LapseError(
                f"The schema {namespace!r} holds a real installation of Lapse, which a test would "
                "empty. Use a test database on which `lapse migrate` has not been run."
            )
        if not has_clock:
            await session.connection.execute(_create_clock(clock))
    settings = _with_search_path(settings, f"{search_path}, {clock}, pg_catalog")
    async with Database(settings) as db:
        await migrate(db)
        async with db.transaction() as session:
            [statements] = await session.fetch(_RESET, namespace, clock)
            await session.connection.execute(";".join(filter(None, statements)))
    return settings


async def set_clock(db: Database, instant: datetime | None) -> None:
    """Stop the clock at an instant, or with None let it show the real time."""
    async with db.session() as session:
        await session.connection.execute(
            f"UPDATE {_clock(db.namespace)}.clock SET at = $1", instant
        )


def _create_clock(schema: str) -> str:
    functions = (
        f"""CREATE FUNCTION {schema}.{name}() RETURNS timestamptz LANGUAGE sql STABLE
            RETURN coalesce((SELECT at FROM {schema}.clock), pg_catalog.{name}());"""
        for name in _TIME_FUNCTIONS
    )
    return f"""
        CREATE SCHEMA {schema};
        CREATE TABLE {schema}.clock AS SELECT NULL::timestamptz AS at;
        {"".join(functions)}"""


def _with_search_path(settings: Settings, search_path: str) -> Settings:
    """asyncpg sends a URL's unknown parameters to the server, as settings of the session."""
    address, _, query = settings.database_url.get_secret_value().partition("?")
    options = dict(parse_qsl(query)) | {"search_path": search_path}
    url = f"{address}?{urlencode(options, quote_via=quote)}"
    return settings.model_copy(update={"database_url": SecretStr(url)})
