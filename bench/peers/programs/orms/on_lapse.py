# mypy: ignore-errors
# It runs as a script, and imports the files beside it.

import os

ORM = os.environ["BENCH_ORM"]

if ORM == "django":
    from with_django import use

    from lapse.django import jobs

    def job(firing):
        use(int(firing.key))

elif ORM == "sqlalchemy":
    from with_sqlalchemy import engine, using

    from lapse.sqlalchemy import Jobs

    jobs = Jobs(engine)

    def job(firing, session):
        session.execute(using(int(firing.key)))

else:
    from with_sqlalchemy import async_engine, using

    from lapse.sqlalchemy import Jobs

    jobs = Jobs(async_engine)

    async def job(firing, session):
        await session.execute(using(int(firing.key)))


jobs.action("job", at_once=int(os.environ["BENCH_AT_ONCE"]))(job)
jobs.run()
