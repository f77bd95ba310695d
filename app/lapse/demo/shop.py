"""An application that uses Lapse: its one handler, and customers who keep it busy."""

from datetime import timedelta
from functools import partial
from importlib.resources import files

import lapse
from lapse.operations.definitions import apply as applying
from lapse.operations.definitions.stored import Actor
from lapse_runtime.loops import repeat, running
from lapse_runtime.postgres.pool import Connection, Database

TICK = timedelta(seconds=0.2)
KEPT_FOR = timedelta(minutes=5)

app = lapse.App()


@app.action("cancel_order", transactional=True)
async def cancel_order(firing: lapse.Firing, db: Connection) -> None:
    await db.execute(
        """
        UPDATE shop.orders
        SET cancelled_at = clock_timestamp(), times_cancelled = times_cancelled + 1
        WHERE id = $1""",
        int(firing.key),
    )


async def set_up(db: Database) -> None:
    """Create the tables that are missing, and apply the definitions."""
    folder = files("lapse.demo")
    async with db.transaction(timeout=None) as session:
        await session.connection.execute((folder / "shop.sql").read_text())
    definitions, actor = (folder / "lapse.toml").read_bytes(), Actor("shop", "apply")
    await applying.apply(db, definitions, actor, applying.Options(), app.announced(), print)


async def trade(db: Database, crowd: int) -> None:
    """Each tick brings `crowd` orders, twice as many stories and four times as many coupons."""

    async def serve() -> None:
        async with db.transaction() as session:
            await _hand_out_coupons(session.connection, 4 * crowd)
            await _post_stories(session.connection, 2 * crowd)
            await _take_orders(session.connection, crowd)

    async with running(repeat("tidying", partial(_forget_old_rows, db), 10)):
        await repeat("customers", serve, TICK.total_seconds())


async def start_flash_sale(db: Database, coupons: int, lasting: timedelta) -> None:
    await db.execute(
        """
        INSERT INTO shop.coupon (code, expires_at)
        SELECT 'FLASH', now() + $2 FROM generate_series(1, $1)""",
        coupons,
        lasting,
    )


async def _hand_out_coupons(db: Connection, count: int) -> None:
    await db.execute(
        """
        INSERT INTO shop.coupon (code, expires_at)
        SELECT 'WELCOME', now() + (1 + 4 * random()) * interval '1s' FROM generate_series(1, $1)""",
        count,
    )
    # Redeemed in their last second, when Lapse is already waiting for them.
    await db.execute("""
        UPDATE shop.coupon SET is_used = true, redeemed_at = now()
        WHERE NOT is_used AND expires_at BETWEEN now() AND now() + interval '1s'
          AND code = 'WELCOME' AND id % 5 = 0""")


async def _post_stories(db: Connection, count: int) -> None:
    await db.execute(
        """
        INSERT INTO shop.story (created_at)
        SELECT now() - random() * $2::interval FROM generate_series(1, $1)""",
        count,
        TICK,
    )


async def _take_orders(db: Connection, count: int) -> None:
    """An order and its timer commit together, and so do its payment and the timer's end."""
    placed = await db.fetch(
        """
        INSERT INTO shop.orders (pay_by)
        SELECT now() + (2 + 2 * random()) * interval '1s' FROM generate_series(1, $1)
        RETURNING id, pay_by""",
        count,
    )
    await lapse.set_timers(db, [lapse.Timer(*order) for order in placed], "cancel_order")
    paying = await db.fetch("""
        SELECT id FROM shop.orders
        WHERE paid_at IS NULL AND pay_by BETWEEN now() AND now() + interval '1s' AND id % 3 = 0""")
    for [order] in paying:
        if await lapse.cancel_timer(db, order, "cancel_order"):
            await db.execute("UPDATE shop.orders SET paid_at = now() WHERE id = $1", order)


async def _forget_old_rows(db: Database) -> None:
    """Keeps the shop small, even while no worker runs."""
    async with db.transaction() as session:
        shop = session.connection
        old = "< now() - $1::interval"
        await shop.execute(f"DELETE FROM shop.coupon WHERE expires_at {old}", KEPT_FOR)
        await shop.execute(f"DELETE FROM shop.story WHERE created_at {old}", KEPT_FOR)
        await shop.execute(f"DELETE FROM shop.report WHERE slot {old}", KEPT_FOR)
        orders = await shop.fetch(
            f"DELETE FROM shop.orders WHERE pay_by {old} RETURNING id", KEPT_FOR
        )
        await lapse.cancel_timers(shop, [order for [order] in orders], "cancel_order")
