"""What stands between Lapse and PostgreSQL."""

import secrets

import asyncpg


async def is_pooled(connection: asyncpg.Connection[asyncpg.Record]) -> bool:
    """A pooler makes up the process id that it greets a client with."""
    greeted = connection.get_server_pid()
    return await connection.execute(f"SELECT WHERE pg_backend_pid() = {greeted}") == "SELECT 0"


async def keeps_prepared_statements(connection: asyncpg.Connection[asyncpg.Record]) -> bool:
    """PgBouncer does from 1.21, with `max_prepared_statements`, and then renames them.

    Through any other pooler a name could come to mean another client's statement.
    """
    if not await is_pooled(connection):
        return True
    name = f"lapse_{secrets.token_hex(8)}"
    async with connection.transaction():
        await connection.prepare("SELECT", name=name)
        found = await connection.execute(
            f"SELECT FROM pg_prepared_statements WHERE name = '{name}'"
        )
        if found == "SELECT 0":
            return True
        await connection.execute(f"DEALLOCATE {name}")
        return False
