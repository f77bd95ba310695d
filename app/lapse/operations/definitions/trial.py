"""Trying something inside the transaction of `apply`, without keeping it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from lapse_runtime.postgres.pool import Session


@asynccontextmanager
async def trial(session: Session) -> AsyncIterator[None]:
    """Whatever the block does is undone, and its errors do not spoil the transaction."""
    savepoint = session.connection.transaction()
    await savepoint.start()
    try:
        yield
    finally:
        await savepoint.rollback()
