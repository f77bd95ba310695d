"""The example shop, with JPA, under the oldest and the newest Spring Boot."""

import re
import signal
from pathlib import Path

import pytest

from tests.spring.jvm import OLDEST_BOOT, Application, copy, maven

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PURCHASES = 10
BLOCKED = """SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database()
             AND wait_event_type = 'Lock' AND query LIKE '%seller%' AND backend_xid IS NOT NULL"""


@pytest.fixture(params=["boot-4", "boot-3.5"])
def shop(request, starter, tmp_path):
    folder = Path(copy("examples/spring-shop", tmp_path / "shop"))
    if request.param == "boot-3.5":
        pom = folder / "pom.xml"
        older, count = re.subn(r"<version>4\.[\d.]+<", f"<version>{OLDEST_BOOT}<", pom.read_text())
        assert count == 1
        pom.write_text(older)
    maven(folder, "package")
    return folder


async def test_a_shop_that_is_killed_in_mid_job_pays_out_once(fleet, shop):
    await fleet.sql.execute((shop / "schema.sql").read_text())
    await fleet.apply((shop / "lapse.toml").read_text())
    jar = ["-jar", shop / "target/shop.jar"]
    first = Application.spawn(fleet, *jar)
    await fleet.start("standalone")

    async with fleet.sql.acquire() as blocker, blocker.transaction():
        # A job writes its payout, and then waits here for its seller.
        await blocker.execute("SELECT FROM seller WHERE id = 1 FOR NO KEY UPDATE")
        for _ in range(PURCHASES):
            bought = await first.post("/purchases", data={"seller": 1, "amount": "19.90"})
            assert (await first.post(f"/purchases/{bought.text}/payment")).status_code == 200
        assert (await first.post(f"/purchases/{bought.text}/payment")).status_code == 409
        await first.post("/purchases", data={"seller": 2, "amount": "5"})
        await fleet.until(BLOCKED)
        await first.stop(signal.SIGKILL)
    assert await fleet.sql.fetchval("SELECT is_called FROM payout_id_seq")
    assert await fleet.sql.fetchval("SELECT count(*) FROM payout") == 0

    # The one unpaid purchase falls due, in a crowd of others.
    await fleet.sql.execute("""
        SELECT lapse.set_timer(key, action, now()) FROM lapse.timer WHERE action = 'cancel_unpaid';
        WITH crowd AS (INSERT INTO purchase (seller_id, amount, state)
                       SELECT 2, 1, 'UNPAID' FROM generate_series(1, 300) RETURNING id)
        SELECT lapse.set_timer(id::text, 'cancel_unpaid', now()) FROM crowd""")
    await Application.spawn(fleet, *jar, LAPSE_LISTEN="false").url()
    history = "SELECT count(*) FROM lapse.history WHERE action = $1 AND outcome = $2"
    await fleet.until(history, PURCHASES, "settle", "done")
    await fleet.until(history, 301, "cancel_unpaid", "done")

    assert await fleet.sql.fetchval(history, "settle", "interrupted") > 0
    payouts = await fleet.sql.fetch("SELECT purchase_id FROM payout ORDER BY 1")
    assert [purchase for [purchase] in payouts] == list(range(1, PURCHASES + 1))
    assert await fleet.sql.fetchval("SELECT balance::text FROM seller WHERE id = 1") == "199.00"
    states = await fleet.sql.fetch("SELECT state, count(*) FROM purchase GROUP BY 1")
    assert dict(states) == {"PAID": PURCHASES, "CANCELLED": 301}
