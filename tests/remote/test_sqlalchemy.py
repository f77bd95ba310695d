"""Careless handlers and shutdown, with SQLAlchemy jobs running in the test's own process."""

import asyncio
import secrets
import threading

import pytest
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.ext.asyncio import create_async_engine

import lapse
from lapse.sqlalchemy import Jobs
from tests.ops import pgbouncer
from tests.remote import service as services

COUNT = text(services.COUNT.replace("$1", ":key"))


@pytest.fixture
def engine(database_url):
    engine = create_engine(database_url.replace(":", "+psycopg:", 1))
    yield engine
    engine.dispose()


@pytest.fixture
async def async_engine(database_url):
    engine = create_async_engine(database_url.replace(":", "+asyncpg:", 1))
    yield engine
    await engine.dispose()


async def test_only_an_attempt_that_finishes_leaves_its_writes(service, async_engine):
    jobs = Jobs(async_engine)

    @jobs.action("settle")
    async def settle(firing, session):
        await session.execute(COUNT, {"key": firing.key})
        await session.commit()
        match firing.key, firing.attempt:
            case "raises", 1:
                raise KeyError("stock")
            case "breaks a constraint", 1:
                await session.execute(text("INSERT INTO counter VALUES (:a, NULL)"), {"a": "hush"})
            case "hangs", 1:
                await asyncio.Event().wait()
            case "declines", _:
                raise lapse.Veto("paid")
            case "gives up", _:
                raise lapse.GiveUp("hopeless")

    await service.start('backoff = "0s"\ntimeout = "3s"')
    async with jobs.running():
        await service.set_timers("raises", "breaks a constraint", "hangs", "declines", "gives up")
        history = await service.history(8)
    assert await service.counts() == {"raises": 1, "breaks a constraint": 1, "hangs": 1}
    errors = {run["key"]: (run["outcome"], run["error"]) for run in history if run["error"]}
    assert errors["raises"] == ("failed", "KeyError: 'stock'")
    assert errors["declines"] == ("vetoed", "Veto: paid")
    assert errors["gives up"] == ("parked", "GiveUp: hopeless")
    assert "`timeout` of 3s" in errors["hangs"][1]
    assert "IntegrityError: null value" in errors["breaks a constraint"][1]
    assert "hush" not in errors["breaks a constraint"][1]


async def test_work_that_would_escape_the_transaction_is_stopped(service, engine):
    await service.start("retries = 1\nbackoff = '0s'", "[action.loose]\nremote = true\nretries = 0")
    jobs, loose = Jobs(engine), Jobs(engine.execution_options(isolation_level="AUTOCOMMIT"))

    @jobs.action("settle")
    @loose.action("loose")
    def settle(firing, session):
        session.execute(COUNT, {"key": firing.key})
        session.connection().commit()

    async with jobs.running(), loose.running():
        await service.set_timers("commits")
        await service.sql.execute("SELECT lapse.set_timer('autocommit', 'loose', now())")
        assert await service.outcomes(2) == ["parked", "parked"]
    assert await service.counts() == {"commits": 1}


@pytest.mark.slow
async def test_long_work_is_kept_alive_and_given_back_at_shutdown(service, engine, monkeypatch):
    monkeypatch.setenv("LAPSE_DRAIN", "100ms")
    jobs, may_end = Jobs(engine), threading.Event()

    @jobs.action("settle", transactional=False)
    def settle(firing, session):
        session.execute(COUNT, {"key": firing.key})
        session.commit()
        may_end.wait(60)

    await service.start('lease = "3s"')
    async with jobs.running():
        await service.set_timers("long")
        await service.fleet.until("SELECT now() - started_at > '4s' FROM lapse.lease", True)
        assert await service.counts() == {"long": 1}
    [run] = await service.history(1)
    assert (run["outcome"], run["error"]) == ("interrupted", "The service gave it back.")
    may_end.set()
    async with jobs.running():
        assert await service.outcomes(2) == ["interrupted", "done"]


@pytest.mark.slow
async def test_jobs_run_through_a_pooler_with_only_the_two_grants(service, tmp_path, database_url):
    role = f"shop_{secrets.token_hex(4)}"
    await service.sql.execute(f"""
        CREATE ROLE {role} LOGIN PASSWORD 'p w&1';
        GRANT USAGE ON SCHEMA lapse TO {role};
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA lapse TO {role};
        GRANT ALL ON counter TO {role}""")
    url = make_url(database_url).set(username=role, password="p w&1")
    login = f"postgresql://{role}:p w&1@{url.host}:{url.port}/{url.database}"
    await service.start()
    try:
        with pgbouncer.PgBouncer(tmp_path / "pooler", pgbouncer.installed(), login) as pooler:
            engine = create_engine(url.set(drivername="postgresql+psycopg2", port=pooler.port))
            jobs = Jobs(engine)
            jobs.action("settle")(lambda firing, db: db.execute(COUNT, {"key": firing.key}))
            async with jobs.running():
                await service.set_timers(*map(str, range(50)))
                assert await service.outcomes(50) == ["done"] * 50
            engine.dispose()
    finally:
        await service.sql.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")
    assert await service.counts() == {str(n): 1 for n in range(50)}


def test_a_handler_that_cannot_work_is_refused(engine):
    async def settle(firing, session): ...

    with pytest.raises(TypeError, match="must be a plain `def`"):
        Jobs(engine).action("settle")(settle)
    with pytest.raises(TypeError, match=r"must take \(firing, session\)"):
        Jobs(engine).action("settle")(lambda firing: None)
    with pytest.raises(TypeError, match="for PostgreSQL"):
        Jobs(create_engine("sqlite://"))
