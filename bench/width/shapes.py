"""Backlogs in tables of other shapes, each against one bare statement on a twin table."""

import time
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from bench.width.figures import Figure
from bench.width.loads import Rows
from bench.width.stage import Stage, expect
from bench.works import USE

_rows = partial(Rows, effect=f'set = "{USE}"')
DELETED = Rows("deleted", effect="delete = true")
REMINDED = Rows("reminded", effect='action = "remind"\ntoo_late = "6h"')
SHAPES = {
    "bigint key": (_rows("by_bigint"), 400_000),
    "uuid key": (_rows("by_uuid", "id uuid", "md5(i::text)::uuid"), 300_000),
    "text key": (_rows("by_text", "id text", "'coupon-' || md5(i::text)"), 300_000),
    "composite key": (
        _rows("by_pair", "shop integer, code text", "i % 1000, 'SAVE-' || i", "shop, code"),
        300_000,
    ),
    "rows of 1 KB": (_rows("wide", "id bigint, body text", "i, repeat(md5(i::text), 32)"), 150_000),
    "delete": (DELETED, 400_000),
    "reminder with an SQL action": (REMINDED, 100_000),
}


async def shapes(stage: Stage) -> AsyncIterator[Figure]:
    definitions = ['action.remind.sql = "UPDATE reminded SET n = n + 1 WHERE id = :key::bigint"']
    for table, rows in SHAPES.values():
        for each in table, _twin(table):
            await each.create_overdue(stage, stage.sized(rows))
        definitions.append(table.definition(enabled=False))
    await stage.apply("\n".join(definitions))
    await stage.settle()
    await stage.start_lapse()

    for what, (table, full_size) in SHAPES.items():
        rows, since = stage.sized(full_size), await stage.soon(0)
        await stage.resume(table.name)
        seconds = await stage.worked_off([table.name], rows, since)
        if table is DELETED:
            expect(await stage.value("SELECT count(*) FROM deleted"), 0, "left")
        else:
            await table.check(stage, rows)
        figure = Figure(f"{what}, {rows:,} rows", rows / seconds, "rows/s")
        yield figure.against("one bare statement", await _bare_rate(stage, table))
        await stage.execute(f"TRUNCATE {table.name}, {_twin(table).name}")  # spares a vacuum


def _twin(table: Rows) -> Rows:
    return replace(table, name=f"{table.name}_twin")


async def _bare_rate(stage: Stage, table: Rows) -> float:
    twin = _twin(table).name
    effect = "n = n + 1" if table is REMINDED else USE
    change = f"DELETE FROM {twin}" if table is DELETED else f"UPDATE {twin} SET {effect}"
    started = time.monotonic()
    rows = await stage.execute(f"{change} WHERE NOT is_used AND expires_at <= now()")
    return rows / (time.monotonic() - started)
