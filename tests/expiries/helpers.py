"""What the tests of expiries share."""

import json

from lapse_runtime.store.catalog import Catalog

# `n` shows a row that was changed twice, and `done_at` one that was changed early.
COUNTED = "done boolean NOT NULL DEFAULT false, n integer NOT NULL DEFAULT 0, done_at timestamptz"
FINISH = "done = true, n = n + 1, done_at = clock_timestamp()"


def section(title, **fields):
    lines = (f"{name} = {json.dumps(value)}" for name, value in fields.items() if value is not None)
    return "\n".join([f"[{title}]", *lines, ""])


def expiry(name, **fields):
    """An expiry on the table of the same name, as `create_tables` makes it."""
    usual = {"table": name, "deadline": "at", "where": "NOT done", "set": FINISH}
    return section(f"expiry.{name}", **usual | fields)


async def create_tables(fleet, *names, more=""):
    for name in names:
        await fleet.sql.execute(
            f"CREATE TABLE {name} (id integer PRIMARY KEY, at timestamptz, {COUNTED} {more})"
        )


async def insert(fleet, table, ids, due_in="-1h"):
    await fleet.sql.execute(
        f"INSERT INTO {table} (id, at) SELECT unnest($1::int[]), now() + $2::text::interval",
        list(ids),
        due_in,
    )


async def column(fleet, query, *arguments):
    return [row[0] for row in await fleet.sql.fetch(query, *arguments)]


async def counts(fleet, table):
    """How often each row was changed, by id."""
    return dict(await fleet.sql.fetch(f"SELECT id, n FROM {table}"))


async def until_done(fleet, table, condition="true"):
    await fleet.until(f"SELECT count(*) FROM {table} WHERE NOT done AND ({condition})", 0)


async def until_swept(fleet, table):
    """Wait until whatever is overdue has had its chance, by sending rows of our own after it."""
    for _ in range(2):
        canary = await fleet.sql.fetchval(f"SELECT least(min(id), 0) - 1 FROM {table}")
        await insert(fleet, table, [canary], "-3s")
        await until_done(fleet, table, f"id = {canary}")


async def statements(fleet):
    """Each applied expiry's SQL, by name."""
    async with fleet.db.session() as session:
        return (await Catalog.load(session)).expiries
