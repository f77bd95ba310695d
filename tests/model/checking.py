"""Running a generated world, and comparing what became of each row with what should have."""

import json
import random
import time
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

from tests.expiries.helpers import column, create_tables, expiry, until_swept
from tests.model.world import FAILING, SHARED, SQL_ACTION, draw_world
from tests.support.waiting import PATIENCE

_STATE = "SELECT uid, n, to_jsonb(t.*) - 'note' AS whole FROM {} t"


async def play(fleet, seed, tables, processes=1, *, is_polite=False):
    """Return the number of rows, and every breach that was found. It uses only the command line."""
    world = draw_world(random.Random(seed), tables, is_polite=is_polite)
    name = await fleet.sql.fetchval("SELECT current_database()")
    await fleet.sql.execute(f"ALTER DATABASE {name} SET TimeZone = 'UTC'")
    await fleet.sql.expire_connections()
    await fleet.sql.execute(SHARED + "".join(table.create() for table in world))
    await create_tables(fleet, "canary")
    fleet.use_app((Path(__file__).parent / "handlers.py").read_text())
    file = SQL_ACTION + expiry("canary") + "".join(table.definition() for table in world)
    (fleet.directory / "lapse.toml").write_text(file)
    await fleet.cli("migrate")
    await fleet.cli("apply", "lapse.toml")
    await fleet.start(*["standalone"] * processes)

    before = {}
    for table in world:
        async with fleet.sql.acquire() as app, app.transaction():
            await app.execute(f"{table.migrate()}; {table.insert()}")
            before |= {row["uid"]: row for row in await app.fetch(_STATE.format(table.name))}
    give_up_at, clean_looks = time.monotonic() + PATIENCE, 0
    while clean_looks < 2:  # the second gives a repeat its chance to show
        await until_swept(fleet, "canary")
        found = await _breaches(fleet, world, before)
        clean_looks = 0 if found else clean_looks + 1
        if time.monotonic() > give_up_at or any("bystander" in each for each in found):
            break
    return len(before), found


async def _breaches(fleet, world, before):
    async with fleet.sql.acquire() as app, app.transaction(isolation="repeatable_read"):
        after = {table.name: await app.fetch(_STATE.format(table.name)) for table in world}
        inside = await app.fetch("TABLE effect")
        extended = {uid for [uid] in await app.fetch("TABLE extended")}
        refused = "SELECT source FROM lapse.history WHERE outcome IN ('parked', 'vetoed')"
        failures = Counter(source for [source] in await app.fetch(refused))
    outside = map(json.loads, (fleet.directory / "outside.jsonl").read_text().splitlines())
    effects = defaultdict(list)
    for uid, amount, zone in [*inside, *outside]:
        effects[uid].append((Decimal(amount), zone))

    found = [f"broken: {error}" for error in await column(fleet, "SELECT error FROM lapse.broken")]
    for table in world:
        now = {row["uid"]: row for row in after[table.name]}
        for row in table.rows:
            states = before[row.uid], now.get(row.uid), effects[row.uid], row.uid in extended
            if breach := _breach(table, row, *states):
                found.append(f"{breach}: {row} in {_shape(table)}")
        failing = sum(row.trick in FAILING for row in table.rows)
        if failures[table.name] != failing:
            found.append(f"{failures[table.name]} failures, not {failing}, in {_shape(table)}")
    return found


def _breach(table, row, before, after, effects, was_extended):
    is_untouched = after and after["whole"] == before["whole"]
    if was_extended:
        return None if after and not after["n"] and not effects else "fired though extended"
    if not row.is_due:
        return None if is_untouched and not effects else "a bystander was touched"
    if row.trick in FAILING:
        return None if is_untouched and not effects else "a failure left a trace"
    is_updated = after and after["n"] == 1
    if not {"delete": not after, "remind": is_untouched}.get(table.change, is_updated):
        return "not changed exactly once"
    right = [[(row.amount, "UTC")] if table.action else []]
    # A firing may see the zone that its own row's trigger has set, or its children's.
    if "meddling_trigger" in table.extras and (row.uid % 7 == 0 or "cascade" in table.extras):
        right.append([(row.amount, "Europe/Paris")])
    if row.parent:  # a cascade may remove it before any claim has it, and then it has no firing
        right.append([])
    return None if effects in right else f"had the effects {effects}"


def _shape(table):
    return {name: value for name, value in vars(table).items() if name != "rows"}
