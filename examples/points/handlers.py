"""The ledger entry commits with the expiry of its points, so there is always exactly one."""

import asyncpg

import lapse

app = lapse.App()


@app.action("book_expired_points", transactional=True, batch=True)
async def book_expired_points(firings: list[lapse.Firing], db: asyncpg.Connection) -> None:
    await db.executemany(
        """
        INSERT INTO point_ledger (member_id, grant_id, amount, reason, at)
        VALUES ($1, $2, $3, 'expired', $4)""",
        [
            (each.payload["member_id"], int(each.key), -each.payload["remaining"], each.due_at)
            for each in firings
        ],
    )
