"""`lapse apply`, against a live database."""

import asyncio
import json

import pytest

from lapse.operations.definitions import edits, schedule_edits
from lapse_schemas.errors import Invalid
from tests.expiries.helpers import column, create_tables, expiry, insert, section
from tests.support.fleet import TESTER

REPORT = section("action.report", sql="SELECT :due_at")


def schedule(name="tick", **fields):
    return section(f"schedule.{name}", **{"action": "report", "every": "1h"} | fields)


async def cli_apply(fleet, text, *options, expect=0):
    (fleet.directory / "lapse.toml").write_text(text)
    result = await fleet.cli("apply", "lapse.toml", *options, expect=expect)
    return result.stdout + result.stderr


async def definitions(fleet):
    rows = await fleet.sql.fetch("SELECT name, fields FROM lapse.definition WHERE fields NOTNULL")
    return {name: json.loads(fields) for name, fields in rows}


async def test_every_mistake_is_reported_at_once_with_its_cure_and_nothing_is_stored(fleet):
    await create_tables(fleet, "coupon", more=', day date, epoch bigint, "isGift" boolean')
    await fleet.sql.execute("""
        INSERT INTO coupon (id, epoch) VALUES (1, 1800000000);
        CREATE TABLE "Order" (at timestamptz); CREATE VIEW recent AS TABLE coupon;
        CREATE TABLE listed (id integer[] PRIMARY KEY, at timestamptz)""")
    cases = [  # an expiry's fields, and what is said about each that is wrong
        ({"table": "coupons"}, {"table": "Did you mean 'coupon'?"}),
        ({"table": "Order"}, {"table": "Did you mean '\"Order\"'?"}),
        ({"table": '"Order"'}, {"table": "has no primary key"}),
        ({"table": "gift cards"}, {"table": "Spell it as in SQL"}),
        ({"table": "recent"}, {"table": "Name the table behind it"}),
        ({"table": "listed"}, {"table": "Use a key of plain values"}),
        ({"deadline": "done"}, {"deadline": "must be timestamptz"}),
        ({"deadline": "day"}, {"zone": 'zone = "Asia/Seoul"', "day": 'day = "end"'}),
        ({"deadline": "epoch"}, {"unit": 'unit = "ms"'}),
        ({"deadline": "epoch", "unit": "ms"}, {"unit": 'Write unit = "s"'}),
        ({"zone": "+09:00", "day": "end"}, {"zone": "Area/City", "day": "Remove it"}),
        ({"delete": True}, {"delete": "Keep one"}),
        ({"set": None, "action": "report"}, {"too_late": "is required without `set`"}),
        ({"columns": ["id"]}, {"columns": "needs an `action`"}),
        ({"where": 'id::text = "x"'}, {"where": "put it in single quotes"}),
        (
            {"deadline": "done_a", "set": "isGift = true", "ofset": "1h", "rate": 5},
            {"deadline": "'done_at'?", "set": "'\"isGift\"'?", "ofset": "'offset'?", "rate": "/s"},
        ),
        (
            {"action": "reprot", "columns": ["epoc"], "where": "NOT don"},
            {"action": "'report'?", "columns": "'epoch'?", "where": "coupon.done"},
        ),
    ]
    file = REPORT + expiry("coupon") + section("action.a", sql="DELETE FROM coupon WHERE id = :key")
    expected = {"[action.a] sql": ":key::bigint", "[expiri]": "Did you mean 'expiry'?"}
    for place, (fields, cures) in enumerate(cases):
        file += expiry(
            f"e{place}", **{"table": "coupon", "where": None, "set": "at = NULL"} | fields
        )
        expected |= {f"[expiry.e{place}] {field}": cure for field, cure in cures.items()}

    *lines, _, last = (await cli_apply(fleet, file + "[expiri.x]", expect=1)).splitlines()
    said = dict(line.split(": ", 1) for line in lines)
    assert said.keys() == expected.keys()
    assert {place: said[place] for place, cure in expected.items() if cure not in said[place]} == {}
    assert last == "Nothing in lapse.toml was applied."
    assert await definitions(fleet) == {}


async def test_a_large_backlog_needs_a_decision_and_a_dry_run_changes_nothing(fleet):
    await create_tables(fleet, "coupon")
    await insert(fleet, "coupon", range(10_000))
    assert (await fleet.apply(expiry("coupon"), dry_run=True))[0].overdue == 10_000
    await insert(fleet, "coupon", [-1])
    with pytest.raises(Invalid, match="backlog: is required, because 10,001 rows"):
        await fleet.apply(expiry("coupon"))

    file = expiry("coupon", backlog="run", set="done = true")
    shown = await cli_apply(fleet, file, "--dry-run", "--create-indexes")
    assert "UPDATE public.coupon SET done = true\n" in shown
    assert "Overdue now: 10,001 rows" in shown and "CREATE INDEX CONCURRENTLY" in shown
    assert await definitions(fleet) == {}
    assert await column(fleet, "SELECT count(*) FROM pg_indexes WHERE tablename = 'coupon'") == [1]


async def test_prune_deletes_only_what_a_file_made_and_nothing_still_needed(fleet):
    await create_tables(fleet, "coupon")
    await fleet.apply(REPORT + expiry("coupon") + schedule())
    await schedule_edits.put_schedule(
        fleet.db, "by-hand", {"action": "report", "every": "1h"}, TESTER
    )
    await fleet.sql.execute("INSERT INTO lapse.mark VALUES ('coupon', now(), '1', 'vetoed')")
    await fleet.apply(REPORT)
    assert "lapse.toml is empty" in await cli_apply(fleet, "\n", "--prune", expect=1)
    assert len(await definitions(fleet)) == 4

    with pytest.raises(Invalid, match=r"\[schedule.by-hand\] action: there is no action"):
        await fleet.apply(expiry("coupon"), prune=True)
    assert "- expiry.coupon\n" in await cli_apply(fleet, REPORT, "--prune")
    assert (await definitions(fleet)).keys() == {"report", "by-hand"}
    assert await column(fleet, "SELECT key FROM lapse.mark") == ["1"]  # until it ages out

    await schedule_edits.delete_schedule(fleet.db, "by-hand", TESTER)
    await fleet.sql.execute("SELECT lapse.set_timer('k', 'report', now() + interval '1h', '{}')")
    with pytest.raises(Invalid, match="Cancel them first"):
        await fleet.apply("", prune=True)


async def test_a_deploy_keeps_edits_by_hand_and_asks_when_both_changed_a_field(fleet):
    await fleet.apply(REPORT + schedule())
    await edits.set_enabled(fleet.db, "tick", False, TESTER)
    await schedule_edits.patch_schedule(fleet.db, "tick", {"every": "2h"}, TESTER)
    [_, tick] = await fleet.apply(REPORT + schedule(group="g"))
    assert tick.changed == {"group": (None, "g")}
    assert 'Kept from an edit by hand: every is "2h".' in tick.notes

    clash = REPORT + schedule(group="g", every="3h")
    refusal = await cli_apply(fleet, clash, expect=1)
    assert 'every: is "3h" in the file, but after an edit by hand it is "2h"' in refusal
    await fleet.apply(clash, prefer="console")
    await fleet.apply(clash)
    assert (await definitions(fleet))["tick"]["every"] == "2h"

    await schedule_edits.patch_schedule(fleet.db, "tick", {"cron": "0 * * * *"}, TESTER)
    await cli_apply(fleet, REPORT + schedule(every="4h"), "--prefer", "file")
    paused = {"action": "report", "every": "4h", "enabled": False}
    assert (await definitions(fleet))["tick"] == paused

    await schedule_edits.delete_schedule(fleet.db, "tick", TESTER)
    await fleet.apply(REPORT + schedule(every="4h"))
    assert "tick" not in await definitions(fleet)
    await fleet.apply(REPORT + schedule(every="4h"), prefer="file")
    assert "tick" in await definitions(fleet)


async def test_racing_applies_take_turns(fleet):
    await create_tables(fleet, "coupon")
    file = REPORT + expiry("coupon")
    reports = await asyncio.gather(*(fleet.apply(file, create_indexes=True) for _ in range(4)))
    assert sorted(report[1].outcome for report in reports) == ["create", *["unchanged"] * 3]
    assert await column(fleet, "SELECT count(*) FROM pg_indexes WHERE tablename = 'coupon'") == [2]

    files = [REPORT + schedule(f"a{i}") + schedule(f"b{i}") for i in range(4)]
    await asyncio.gather(*(fleet.apply(each, prune=True) for each in files))
    assert (await definitions(fleet)).keys() in [{"report", f"a{i}", f"b{i}"} for i in range(4)]


async def test_secrets_are_never_shown_or_logged(fleet):
    def action(version, **more):
        return section(
            "action.notify",
            webhook=f"https://me:hush{version}@example.com/hush{version}?key=hush",
            secret=f"whsec_{'hush' * 8}{version * 4}",
            **more,
        )

    header = "headers = { Authorization = 'Bearer hush' }\n"
    shown = await cli_apply(fleet, action("A") + header)
    shown += await cli_apply(fleet, action("B"), "--json")
    shown += await cli_apply(fleet, action("C", secrit="hush", headers="hush"), expect=1)
    shown += await cli_apply(fleet, action("D") + "secret = hush", expect=1)
    shown += await fleet.sql.fetchval("SELECT string_agg(change::text, '') FROM lapse.change")
    assert "example.com" in shown and "hush" not in shown


async def test_numbers_keep_every_digit_and_compare_as_they_are_stored(fleet):
    file = (
        REPORT + schedule() + "payload = { a = 1.123456789012345678, b = 1e22, c = -0.0, d = 1.10 }"
    )
    assert '"a": 1.123456789012345678' in await cli_apply(fleet, file)
    assert await column(fleet, "SELECT fields ->> 'payload' FROM lapse.definition") == [
        None,
        f'{{"a": 1.123456789012345678, "b": {10**22}, "c": 0.0, "d": 1.10}}',
    ]
    revisions = await column(fleet, "SELECT revision FROM lapse.definition")
    assert [each.outcome for each in await fleet.apply(file)] == ["unchanged"] * 2
    assert await column(fleet, "SELECT revision FROM lapse.definition") == revisions
    for number in ["inf", "nan", "1e999999", f"1e{10**30}"]:
        with pytest.raises(Invalid, match="it in quotes"):
            await fleet.apply(REPORT + schedule() + f"payload = {number}")
