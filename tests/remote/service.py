"""A user's service, which talks to Lapse through its SQL functions alone."""

from tests.support.waiting import until

COUNT = "INSERT INTO counter VALUES ($1, 1) ON CONFLICT (key) DO UPDATE SET n = counter.n + 1"


class Service:
    def __init__(self, fleet):
        self.fleet = fleet
        self.sql = fleet.sql

    async def start(self, options="", more=""):
        """Define the remote action `settle`, and start Lapse."""
        await self.fleet.apply(f"[action.settle]\nremote = true\n{options}\n{more}")
        [self.lapse] = await self.fleet.start("standalone")

    async def set_timers(self, *keys):
        for key in keys:
            await self.sql.execute("SELECT lapse.set_timer($1::text, 'settle', now())", key)

    async def try_claim(self, most=10):
        return await self.sql.fetch("SELECT * FROM lapse.claim('settle', $1, 'shop-1')", most)

    async def claim(self, count=1):
        """Wait until it has claimed exactly this many."""
        claimed = []

        async def more():
            claimed.extend(await self.try_claim(count - len(claimed)))
            return len(claimed)

        await until(more, count)
        return claimed

    async def offered(self, count=1):
        live = "SELECT count(*) FROM lapse.remote_offer WHERE expires_at > now()"
        await self.fleet.until(live, count)

    async def finish(self, firing):
        async with self.sql.acquire() as db, db.transaction():
            await db.execute(COUNT, firing["key"])
            await db.execute("SELECT lapse.finish($1)", firing["token"])

    async def heartbeat(self, *firings):
        return await self.sql.fetchval("SELECT lapse.heartbeat($1)", [f["token"] for f in firings])

    async def counts(self):
        return dict(await self.sql.fetch("SELECT key, n FROM counter"))

    async def history(self, at_least):
        await self.fleet.until("SELECT count(*) >= $1 FROM lapse.history", True, at_least)
        return await self.sql.fetch("SELECT * FROM lapse.history ORDER BY run_id, key")

    async def outcomes(self, at_least):
        return [row["outcome"] for row in await self.history(at_least)]
