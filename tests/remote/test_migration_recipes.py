"""The recipes of docs/orms.md, as they are written there."""

import re
from pathlib import Path

import asyncpg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine

PAGE = (Path(__file__).parents[2] / "docs/orms.md").read_text().partition("## Migrations")[2]
COUPONS = """
[expiry.coupons]
table = "coupon"
deadline = "ends_at"
where = "state = 'unused'"
set = "state = 'expired'"
"""


def recipe(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
async def coupons(fleet):
    await fleet.sql.execute("""
        CREATE TYPE state AS ENUM ('unused', 'expired');
        CREATE TYPE new_state AS ENUM ('unused', 'expired', 'used');
        CREATE TABLE coupon (id integer PRIMARY KEY, state state, ends_at timestamptz)""")


async def test_alembic_leaves_the_index_alone(fleet, coupons, database_url):
    engine, models, names = create_engine(database_url.replace(":", "+psycopg:", 1)), MetaData(), {}
    models.reflect(engine)
    await fleet.apply(COUPONS, create_indexes=True)
    exec(recipe("python"), names)

    def changes(**options):
        with engine.connect() as connection:
            context = MigrationContext.configure(connection, opts=options)
            return [change[0] for change in compare_metadata(context, models)]

    assert changes() == ["remove_index"]
    assert changes(include_name=names["include_name"]) == []
    engine.dispose()


async def test_an_enum_can_be_swapped(fleet, coupons):
    swap = "ALTER TABLE coupon ALTER state TYPE new_state USING state::text::new_state"
    await fleet.apply(COUPONS, create_indexes=True)
    with pytest.raises(asyncpg.UndefinedFunctionError):
        await fleet.sql.execute(swap)
    await fleet.start("standalone")
    await fleet.sql.execute(recipe("sql") + swap)
    await fleet.sql.execute("INSERT INTO coupon VALUES (1, 'unused', now())")
    await fleet.until("SELECT state::text FROM coupon", "expired")
    await fleet.apply(COUPONS, create_indexes=True)
    assert (
        await fleet.sql.fetchval("SELECT count(*) FROM pg_indexes WHERE tablename = 'coupon'") == 2
    )


async def test_foreign_keys_without_a_cascade_are_pointed_out(fleet):
    await fleet.sql.execute("""
        CREATE TABLE cart (id integer PRIMARY KEY, ends_at timestamptz);
        CREATE TABLE line (id integer PRIMARY KEY, cart integer REFERENCES cart ON DELETE CASCADE);
        CREATE TABLE visit (cart integer REFERENCES cart ON DELETE SET NULL)""")

    async def notes():
        [report] = await fleet.apply(
            '[expiry.carts]\ntable = "cart"\ndeadline = "ends_at"\ndelete = true', dry_run=True
        )
        return [note for note in report.notes if "ORM" in note]

    assert await notes() == []
    await fleet.sql.execute("""
        CREATE TABLE gift (line integer REFERENCES line DEFERRABLE INITIALLY DEFERRED);
        CREATE TABLE note (cart integer REFERENCES cart ON DELETE RESTRICT)""")
    [note] = await notes()
    assert note.startswith("A row that gift, note still refers to")
