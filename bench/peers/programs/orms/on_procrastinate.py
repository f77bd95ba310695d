# mypy: ignore-errors
# Procrastinate is installed in an environment of its own, which mypy does not see.

import os
import sys

from procrastinate import App, PsycopgConnector

app = App(connector=PsycopgConnector(conninfo=os.environ["BENCH_DATABASE_URL"]))
if sys.argv[1:] == ["migrate"]:
    with app.open():
        sys.exit(app.schema_manager.apply_schema())

ORM = os.environ["BENCH_ORM"]

if ORM == "django":
    from with_django import use as job

elif ORM == "sqlalchemy":
    from sqlalchemy.orm import Session
    from with_sqlalchemy import engine, using

    def job(id):
        with Session(engine) as session, session.begin():
            session.execute(using(id))

else:
    from sqlalchemy.ext.asyncio import AsyncSession
    from with_sqlalchemy import async_engine, using

    async def job(id):
        async with AsyncSession(async_engine) as session, session.begin():
            await session.execute(using(id))


app.task(name="job")(job)
print("ready", flush=True)
app.run_worker(
    concurrency=int(os.environ["BENCH_AT_ONCE"]),
    fetch_job_polling_interval=0.02,
    delete_jobs="successful",
)
