"""Timers on each kind of connection, and with each type of key."""

import inspect
import uuid
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import asyncpg
import psycopg
import psycopg2
import pytest
from opentelemetry.sdk.trace import TracerProvider
from psycopg.rows import dict_row
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import lapse
from lapse_schemas import migrations
from tests.support.fleet import Fleet

AT = datetime(2100, 1, 1, tzinfo=UTC)
ID = uuid.UUID(int=7)


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def connect(stack, driver, url):
    match driver.split():
        case ["psycopg"]:
            conn = psycopg.connect(url, row_factory=dict_row)
        case ["async", "psycopg"]:
            conn = await psycopg.AsyncConnection.connect(url)
        case ["psycopg2"]:
            conn = psycopg2.connect(url)
        case ["session", dialect]:
            conn = Session(engine := create_engine(url.replace(":", f"+{dialect}:", 1)))
            stack.callback(engine.dispose)
        case ["async", "session", dialect]:
            conn = AsyncSession(engine := create_async_engine(url.replace(":", f"+{dialect}:", 1)))
            stack.push_async_callback(engine.dispose)
    stack.push_async_callback(lambda: done(conn.close()))
    return conn


async def test_timers_join_the_transaction_of_every_driver(fleet, database_url):
    await fleet.apply("[action.settle]\nremote = true")
    for driver in [
        *["psycopg", "async psycopg", "psycopg2", "session psycopg", "session psycopg2"],
        *["async session asyncpg", "async session psycopg"],
    ]:
        async with AsyncExitStack() as stack:
            conn = await connect(stack, driver, database_url)
            await done(lapse.set_timer(conn, "undone", "settle", AT))
            with pytest.raises(lapse.LapseError, match=r"no action named 'setle'\. Define it"):
                await done(lapse.set_timer(conn, 1, "setle", AT))
            await done(conn.rollback())
            await done(lapse.set_timer(conn, ID, "settle", AT, {"off": "5% :a $1"}))
            await done(lapse.set_timers(conn, [], "settle"))
            await done(lapse.set_timers(conn, [(1, AT), (2, AT), (3, AT)], "settle"))
            assert await done(lapse.cancel_timer(conn, 1, "settle")) is True
            assert await done(lapse.cancel_timers(conn, [1, 2], "settle")) == 1
            await done(conn.commit())
        rows = await fleet.sql.fetch("DELETE FROM lapse.timer RETURNING key, due_at, payload")
        assert sorted(map(tuple, rows)) == [
            (str(ID), AT, '{"off": "5% :a $1"}'),
            ("3", AT, "{}"),
        ], driver
    with pytest.raises(TypeError, match="not str"):
        lapse.set_timer(database_url, 1, "settle", AT)


@pytest.mark.parametrize(
    ("key", "text"), [("17", "17"), ("17::bigint", "17"), (f"'{ID}'::uuid", str(ID))]
)
async def test_sql_takes_integer_and_uuid_keys(fleet, key, text):
    await fleet.apply("[action.settle]\nremote = true")
    value = fleet.sql.fetchval
    await value(f"SELECT lapse.set_timer({key}, 'settle', '2100-01-01Z')")
    assert await value("SELECT key FROM lapse.timer") == text
    assert await value(f"SELECT lapse.cancel_timer({key}, 'settle')") is True
    await value(f"SELECT lapse.set_timers(ARRAY[{key}], 'settle'::varchar, ARRAY[now()])")
    assert await value(f"SELECT lapse.cancel_timers(ARRAY[{key}], 'settle'::text)") == 1
    for zoneless in [
        f"set_timer({key}, 'settle', localtimestamp)",
        f"set_timers(ARRAY[{key}], 'settle', ARRAY[current_date])",
    ]:
        with pytest.raises(asyncpg.InvalidParameterValueError, match="must have a zone"):
            await value(f"SELECT lapse.{zoneless}")

    # Parameters without types still mean text.
    await value("SELECT lapse.set_timer($1, $2, $3)", "a", "settle", AT)
    await value("SELECT lapse.set_timers($1, $2, $3::timestamptz[])", ["b"], "settle", [AT])
    assert await value("SELECT lapse.cancel_timer($1, $2)", "a", "settle") is True
    assert await value("SELECT lapse.cancel_timers($1, $2)", ["b"], "settle") == 1
    assert await value("SELECT lapse.cancel_timers($1, $2::varchar)", ["b"], "settle") == 0


async def test_a_role_that_could_set_timers_before_the_upgrade_can_in_a_span(
    tmp_path, database_url
):
    role = f"shop_{uuid.uuid4().hex}"
    async with Fleet(tmp_path, database_url) as fleet:
        await fleet.sql.execute(f"""
            CREATE SCHEMA lapse; {migrations.script(1)};
            REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA lapse FROM PUBLIC;
            CREATE ROLE {role};
            GRANT USAGE ON SCHEMA lapse TO {role};
            GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA lapse TO {role}""")
        try:
            await fleet.migrate()
            await fleet.apply("[action.settle]\nremote = true")
            async with fleet.sql.acquire() as db, db.transaction():
                await db.execute(f"SET LOCAL ROLE {role}")
                with TracerProvider().get_tracer("shop").start_as_current_span("request"):
                    await lapse.set_timer(db, 7, "settle", AT)
                await db.execute("SELECT lapse.set_timer(8, 'settle', now())")
            traced = "SELECT array_agg(traceparent IS NOT NULL ORDER BY key) FROM lapse.timer"
            assert await fleet.sql.fetchval(traced) == [True, False]
        finally:
            await fleet.sql.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")
