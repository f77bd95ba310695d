"""`lapse.App` and `lapse.testing`, without a fleet."""

from contextlib import asynccontextmanager, suppress

import asyncpg
import pytest

import lapse
from lapse.testing import fire


def test_a_handler_or_hook_that_could_not_be_called_is_refused_at_import():
    app = lapse.App()
    app.action("taken")(lambda firing: None)

    async def lonely(firing): ...

    for register, cause in [
        (lambda: app.action(lonely), "needs a name"),
        (lambda: app.action("two words"), "not a name"),
        (lambda: app.action("taken")(lonely), "already has a handler"),
        (lambda: app.action("a", transactional=True)(lonely), r"must take \(firing, db\)"),
        (lambda: app.action("a", transactional=True)(lambda firing, db: 0), "async def"),
        (lambda: app.action("a", backoff=5), "not a duration"),
        (lambda: app.action("a", concurrency=0), "concurrency"),
        (lambda: app.on("afterrun"), "Did you mean 'after_run'"),
        (lambda: app.on("gave_up")(lonely), r"must take \(firing, error\)"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            register()


async def test_fire_runs_the_lifespan_the_hooks_and_the_handler():
    heard = []

    @asynccontextmanager
    async def lifespan(app):
        app.state.greeting = "Hello"
        yield
        heard.append("closed")

    app = lapse.App(lifespan=lifespan)
    app.on("veto")(lambda firing: firing.key == "unwanted")
    app.on("after_run")(lambda firing, result, error: heard.append(result or type(error)))
    app.on("gave_up")(lambda firing, error: heard.append("gave up"))
    app.action("greet", retries=1)(lambda firing: f"{app.state.greeting} {firing.payload['name']}")
    app.action("count", batch=True)(len)

    assert await fire(app, "greet", payload={"name": "there"}) == "Hello there"
    assert heard == ["Hello there", "closed"]
    app.state.greeting = "Hi"
    assert await fire(app, "greet", payload={"name": "you"}, lifespan=False) == "Hi you"
    assert await fire(app, "count") == 1
    with pytest.raises(lapse.Veto):
        await fire(app, "greet", key="unwanted")
    with pytest.raises(KeyError):
        await fire(app, "greet", attempt=2, lifespan=False)
    assert heard[-2:] == [KeyError, "gave up"]
    with pytest.raises(lapse.LapseError, match="Did you mean 'greet'"):
        await fire(app, "great")


async def test_fire_keeps_or_undoes_a_transactional_handler_as_a_worker_would(database_url):
    app = lapse.App()

    @app.action("divide", transactional=True)
    async def divide(firing, db):
        await db.execute("INSERT INTO done VALUES ($1)", firing.key)
        with suppress(asyncpg.PostgresError):
            await db.execute("SELECT 1 / $1", int(firing.key))

    async with asyncpg.create_pool(database_url, min_size=1) as pool, pool.acquire() as db:
        await db.execute("CREATE TABLE done (key text)")
        await fire(app, "divide", key="1", db=db)
        with pytest.raises(asyncpg.InFailedSQLTransactionError):
            await fire(app, "divide", key="0", db=db)
        assert await db.fetchval("SELECT array_agg(key) FROM done") == ["1"]
    with pytest.raises(TypeError, match="Pass db="):
        await fire(app, "divide")


def test_a_handler_may_be_annotated_with_names_that_only_a_type_checker_imports():
    app = lapse.App()

    @app.action("a", transactional=True)
    async def handler(firing: lapse.Firing, db: Connection) -> None: ...  # noqa: F821

    @app.on("gave_up")
    def hook(firing: Firing, error): ...  # noqa: F821

    assert list(app.handlers) == ["a"] and len(app.hooks) == 1
