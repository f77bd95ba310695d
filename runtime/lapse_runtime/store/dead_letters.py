"""Dead letters, until Kafka has taken them."""

from collections.abc import Sequence

import msgspec

from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas.messages import DeadLetter


async def add(session: Session, letters: Sequence[DeadLetter]) -> None:
    if letters:
        messages = list(map(msgspec.json.encode, letters))
        await session.execute(
            "INSERT INTO lapse.dead_letter (message) SELECT unnest($1::bytea[])", messages
        )


async def unsent(db: Database, most: int) -> dict[int, bytes]:
    rows = await db.fetch("SELECT id, message FROM lapse.dead_letter ORDER BY id LIMIT $1", most)
    return {row[0]: row[1] for row in rows}


async def note_sent(db: Database, ids: Sequence[int]) -> None:
    await db.execute("DELETE FROM lapse.dead_letter WHERE id = ANY ($1)", ids)
