"""Workers whose apps differ, and code that has been removed."""

import asyncpg
import pytest

from tests.expiries.helpers import column, section

WITH_VETO = """
    import lapse

    app = lapse.App()

    @app.on("veto", action="pay")
    def is_fraud(firing):
        return int(firing.key) % 2

    @app.action("mail")
    def mail(firing):
        pass
"""
PAY = "SELECT lapse.set_timer(n::text, 'pay', now()) FROM generate_series($1::int, $2) n"


async def test_a_firing_runs_only_where_its_veto_is_until_that_is_forgotten(fleet):
    await fleet.sql.execute("CREATE TABLE paid (key int)")
    fleet.use_app(WITH_VETO)
    pay = section("action.pay", sql="INSERT INTO paid VALUES (:key::int)")
    (fleet.directory / "lapse.toml").write_text(pay + section("action.other", sql="SELECT"))
    await fleet.cli("apply", "lapse.toml")
    await fleet.start("standalone", LAPSE_APP="")
    await fleet.sql.execute(PAY, 1, 50)
    await fleet.sql.execute("SELECT lapse.set_timer('1', 'other', now() + '100ms')")
    await fleet.until("SELECT count(*) FROM lapse.history", 1)
    status = " ".join((await fleet.cli("status")).stdout.split())
    assert "lapse forget is_fraud" in status and "lapse forget mail" in status

    [vetoing] = await fleet.start("standalone")
    await fleet.until("SELECT count(*) FROM lapse.timer", 0)
    assert await column(fleet, "SELECT key FROM paid ORDER BY 1") == list(range(2, 51, 2))
    assert "still has 'is_fraud'" in (await fleet.cli("forget", "is_fraud", expect=1)).stderr

    await vetoing.stop()
    await fleet.sql.execute(PAY, 51, 51)
    await fleet.cli("forget", "is_fraud")
    await fleet.until("SELECT max(key) FROM paid", 51)

    await fleet.sql.execute("SELECT lapse.set_timer('1', 'mail', now())")
    assert "--cancel-timers" in (await fleet.cli("forget", "mail", expect=1)).stderr
    await fleet.cli("forget", "mail", "--cancel-timers")
    with pytest.raises(asyncpg.InvalidParameterValueError, match="no action named 'mail'"):
        await fleet.sql.execute("SELECT lapse.set_timer('1', 'mail', now())")
    assert "No problems" in (await fleet.cli("status")).stdout
