"""The app of the generated worlds. A row's `trick` says how its handler misbehaves."""

import json
import os
import sys
from contextlib import suppress

import asyncpg

import lapse

app = lapse.App()
OUTSIDE = os.open("outside.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
STATEMENTS = {
    "set_local": "SET LOCAL TimeZone = 'Asia/Seoul'",
    "set_path": "SET search_path = pg_catalog",
    "set_role": "SET ROLE pg_monitor",
    "temp_table": "CREATE TEMP TABLE effect (LIKE effect)",
    "immediate": "SET CONSTRAINTS ALL IMMEDIATE",
    "commit": "COMMIT",
    "missing_table": "TABLE nowhere",
}
# The lock comes first, so that the look at `effect` sees a firing that was under way.
EXTEND = """
SELECT FROM {table} WHERE uid = {uid} FOR UPDATE;
WITH moved AS (
    UPDATE {table} SET at = at + interval '1 year'
    WHERE uid = {uid} AND n = 0 AND trick IS NULL AND uid NOT IN (SELECT uid FROM effect)
    RETURNING uid
) INSERT INTO extended TABLE moved
"""


@app.action("handler", transactional=True, retries=0)
async def handler(firing, db):
    row = firing.payload
    await db.execute(
        "INSERT INTO effect VALUES ($1, $2, current_setting('TimeZone'))", row["uid"], row["amount"]
    )
    match row["trick"]:
        case "raise":
            raise ValueError("it went wrong")
        case "exit":
            sys.exit(1)
        case "veto":
            raise lapse.Veto("not this one")
        case "swallow":
            with suppress(asyncpg.PostgresError):
                await db.execute("SELECT 1 / 0")
        case "codec":
            await db.set_type_codec("numeric", encoder=round, decoder=str, schema="pg_catalog")
        case "extend":
            await db.execute(EXTEND.format(table=firing.source, uid=row["uid"] + 1))
        case trick if trick in STATEMENTS:
            await db.execute(STATEMENTS[trick])


@app.action("list_handler", transactional=True, batch=20, retries=0)
async def list_handler(firings, db):
    for firing in firings:
        await handler(firing, db)


@app.action("leased", retries=0)
def leased(firing):
    line = json.dumps([firing.payload["uid"], str(firing.payload["amount"]), "UTC"])
    os.write(OUTSIDE, f"{line}\n".encode())
