"""Asking many sources in one query whether they need a scan, so that idle ones cost little."""

from collections.abc import Sequence

from lapse_producer.scan.pages import SCAN_SETTINGS
from lapse_runtime.postgres.pool import Database, local_settings
from lapse_schemas.units import from_micros

_SETTINGS = SCAN_SETTINGS + local_settings(statement_timeout="'250ms'")


async def ask(db: Database, questions: Sequence[str], *times: int) -> list[bool]:
    """Each question is a boolean expression, in which `times` are $1 and onwards."""
    async with db.transaction(timeout=2) as session:
        await session.execute(_SETTINGS)
        answers: list[bool] = await session.connection.fetchval(
            f"SELECT ARRAY[{', '.join(questions)}]", *map(from_micros, times)
        )
        return answers
