"""Expressions that schema 1 took, and that are refused now, go on firing as they did."""

import json

import asyncpg

from lapse_schemas import migrations
from lapse_schemas.cron import parse
from lapse_schemas.definitions import Schedule

REWRITTEN = [  # as stored, and the same firings in other words
    ({"cron": "*/90 * * * *"}, ["0 * * * *"]),
    ({"cron": " 5,10-50/999999999999  */36 * * *\n"}, ["5,10 */24 * * *"]),
    ({"cron": "0 0/120 9 1/45 * ?"}, ["*/60 9 1 * *"]),
    ({"cron": "0 0 9 ? JAN/24 */14"}, ["0 9 * 1 MON"]),
    ({"cron": "0 0 9 ? * 2-6/9", "dialect": "quartz"}, ["0 9 * * MON"]),
    ({"cron": "0 0 0 1 1 ? 2030/99"}, ["0 0 0 1 1 ? 2030,2129"]),
    ({"cron": "0 7 */15 * SAT"}, ["0 0 7 1,16,31 * SAT"]),
    ({"cron": "0 7 5,* * SAT"}, ["0 7 * * *"]),
    ({"cron": ["0 7 1 * */3", "@daily"]}, ["0 0 7 1 * SUN,WED,SAT", "0 0 * * *"]),
    ({"cron": ["0 7 */45 * 6", "5 0 8 * * *"]}, ["0 0 7 1 * SAT", "5 0 8 * * *"]),
]
UNTOUCHED = [{"cron": "*/5  */2 */2 * *"}, {"cron": ["0 7 1 * MON"]}, {"every": "1s"}]


async def test_stored_schedules_are_rewritten(database_url):
    connection = await asyncpg.connect(database_url)
    await connection.execute(f"CREATE SCHEMA lapse; {migrations.script(1)}")
    before = [fields for fields, _ in REWRITTEN] + UNTOUCHED
    await connection.executemany(
        "INSERT INTO lapse.definition VALUES ('schedule', $1, $2, $2)",
        [(f"{place:02}", json.dumps(fields)) for place, fields in enumerate(before)],
    )
    await connection.execute(migrations.script(2))
    rows = await connection.fetch("SELECT fields, applied FROM lapse.definition ORDER BY name")
    await connection.close()
    assert all(fields == applied for fields, applied in rows)
    after = [json.loads(fields) for fields, _ in rows]
    assert after[len(REWRITTEN) :] == UNTOUCHED
    for fields, (_, same) in zip(after, REWRITTEN, strict=False):
        schedule = Schedule.parse({"action": "a", **fields})
        crons = [parse(expression, schedule.dialect) for expression in schedule.expressions]
        assert crons == list(map(parse, same)), fields
