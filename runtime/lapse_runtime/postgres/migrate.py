"""Creating and upgrading the database schema."""

import asyncpg

from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas import migrations
from lapse_schemas.errors import LapseError, Unavailable

OLDEST_POSTGRES = 15
_HOLDS_ANYTHING = """
SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = $1::text::regnamespace)
    OR EXISTS (SELECT FROM pg_proc WHERE pronamespace = $1::text::regnamespace)
"""


class SchemaTooNew(LapseError):
    def __init__(self, version: int) -> None:
        super().__init__(
            f"The database has schema version {version}, and this release of Lapse knows only up "
            f"to {migrations.VERSION}. Upgrade Lapse."
        )


def require_postgres(major: int) -> None:
    if major < OLDEST_POSTGRES:
        raise LapseError(f"Lapse needs PostgreSQL {OLDEST_POSTGRES} or later, not {major}.")


async def schema_version(session: Session) -> int:
    if not await session.fetchval("SELECT to_regclass('lapse.installation') IS NOT NULL"):
        return 0
    version: int = await session.fetchval("SELECT schema_version FROM lapse.installation")
    if version > migrations.VERSION:
        raise SchemaTooNew(version)
    return version


async def require_schema(db: Database) -> None:
    async with db.session() as session:
        if await schema_version(session) < migrations.VERSION:
            raise Unavailable(
                f"The schema {db.namespace!r} is missing or out of date. Run `lapse migrate`."
            )


async def migrate(db: Database) -> int:
    """Bring the schema up to date, and return the version that it had. Safe to race."""
    schema = f'"{db.namespace}"'
    async with db.transaction(timeout=None) as session:
        require_postgres(session.connection.get_server_version().major)
        await session.execute(
            """SET LOCAL idle_in_transaction_session_timeout = '30s';
            SELECT pg_advisory_xact_lock(hashtext('lapse migrate'))"""
        )
        # Looked up first: even IF NOT EXISTS needs the right to create schemas.
        if not await session.fetchval(
            "SELECT 1 FROM pg_namespace WHERE nspname = $1", db.namespace
        ):
            await _create_schema(session, schema)
        found = await schema_version(session)
        if not found and await session.fetchval(_HOLDS_ANYTHING, schema):
            raise LapseError(
                f"The schema {schema} holds tables or functions that are not Lapse's. "
                "Set LAPSE_NAMESPACE to a name of its own."
            )
        for version in range(found + 1, migrations.VERSION + 1):
            await session.execute(migrations.script(version))
            await session.execute(f"REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA {schema} FROM PUBLIC")
            await session.execute("UPDATE lapse.installation SET schema_version = $1", version)
        return found


async def _create_schema(session: Session, schema: str) -> None:
    role = await session.fetchval("SELECT quote_ident(current_user)")
    try:
        await session.execute(f"CREATE SCHEMA {schema}")
    except asyncpg.InsufficientPrivilegeError:
        raise LapseError(
            f"The role {role} may not create schemas. Have the database's owner run: "
            f"CREATE SCHEMA {schema} AUTHORIZATION {role};"
        ) from None
