"""What a worker needs to know once it has locked rows, read in one round trip."""

from typing import NamedTuple

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import setbacks, users_functions
from lapse_schemas.hints import SourceId

_READ = f"SELECT pg_backend_pid(), ({setbacks.ANY}) IS TRUE"
_WITH_FUNCTIONS = f"{_READ}, ({users_functions.FINGERPRINT})"


class ClaimContext(NamedTuple):
    backend: int = 0  # the server's process id
    has_setbacks: bool = False  # the source has, if not these rows
    functions: str | None = None  # their fingerprint, if it was asked for


async def read(session: Session, worker: str, source: SourceId, *, functions: bool) -> ClaimContext:
    [row] = await session.fetch(_WITH_FUNCTIONS if functions else _READ, str(source), worker)
    return ClaimContext(*row)
