"""A fleet that runs the app in handlers.py, with short ways to ask what happened."""

from datetime import timedelta

import lapse
from lapse.operations.definitions import schedule_edits, stored
from lapse.operations.definitions.change import Change, Stored
from lapse_schemas.definitions import Ref, Schedule
from tests.actions import handlers
from tests.support.fleet import TESTER, Fleet
from tests.support.waiting import until


def seconds(amount):
    return timedelta(seconds=amount)


class Driver(Fleet):
    async def install(self):
        await self.migrate()
        await self.sql.execute(handlers.TABLES)
        with open(handlers.__file__) as source:
            self.use_app(source.read())

    async def now(self):
        return await self.sql.fetchval("SELECT clock_timestamp()")

    async def set_timers(self, action, payloads, at=None):
        """One timer for each key of `payloads`, all due together."""
        at = at or await self.now()
        timers = [lapse.Timer(key, at, payload) for key, payload in payloads.items()]
        await lapse.set_timers(self.sql, timers, action, namespace=self.namespace)

    async def schedule(self, name, **fields):
        await schedule_edits.put_schedule(self.db, name, fields, TESTER)

    async def schedules(self, schedules):
        """Create several in one step."""
        changes = [
            Change(Ref("schedule", name), Stored(), Stored(Schedule.parse(fields).fields()))
            for name, fields in schedules.items()
        ]
        async with stored.changing(self.db) as session:
            await stored.write(session, changes, TESTER)

    async def open_gate(self, name):
        await self.sql.execute("INSERT INTO gate VALUES ($1)", name)

    async def calls(self, key, at_least=0):
        return await self._rows(self.sql, "call WHERE key LIKE $1 ORDER BY id", key, at_least)

    async def effects(self, key, at_least=0):
        return await self._rows(self.sql, "effect WHERE key LIKE $1 ORDER BY id", key, at_least)

    async def history(self, key, at_least=0):
        rows = "lapse.history WHERE key LIKE $1 ORDER BY started_at, run_id, due_at"
        return await self._rows(self.db, rows, key, at_least)

    async def outcomes(self, key, at_least=0):
        return [row["outcome"] for row in await self.history(key, at_least)]

    async def heard(self, key, at_least=0):
        rows = await self._rows(self.sql, "heard WHERE key = $1 ORDER BY id", key, at_least)
        return [row["event"] for row in rows]

    async def settled(self, action):
        """Wait until the action has nothing left to run."""
        left = """
            SELECT (SELECT count(*) FROM lapse.timer WHERE action = $1)
                 + (SELECT count(*) FROM lapse.lease WHERE action = $1)"""
        await until(lambda: self.db.fetchval(left, action), 0)

    async def _rows(self, pool, rows, key, at_least):
        async def count():
            return min(at_least, len(await pool.fetch(f"SELECT FROM {rows}", key)))

        await until(count, at_least)
        return await pool.fetch(f"SELECT * FROM {rows}", key)
