import asyncio

import pytest

from lapse.dev import KafkaServer
from tests.events.outside import OtherService
from tests.support.fleet import Fleet


@pytest.mark.slow
async def test_events_in_and_out_outlast_an_outage_without_using_a_retry(tmp_path, database_url):
    set_timers = "SELECT lapse.set_timer(n::text, 'announce', now()) FROM generate_series(%s) n"
    done = "SELECT count(*) FROM lapse.history WHERE outcome = 'done' AND attempt = 1"
    with KafkaServer(tmp_path / "kafka") as broker:
        async with Fleet(tmp_path, database_url, brokers=broker.brokers) as fleet:
            await fleet.migrate()
            await fleet.apply("""
                [action.announce]
                publish = "lapse.out"
                retries = 0
                [commands]
                allow = ["announce"]
                """)
            [process] = await fleet.start("standalone")
            await fleet.sql.execute(set_timers % "1, 10")
            await fleet.until(done, 10)

            await asyncio.to_thread(broker.kill)
            await fleet.sql.execute(set_timers % "11, 100")
            await fleet.until("SELECT count(*) FROM lapse.broken WHERE subject = 'action.announce'")
            await asyncio.to_thread(broker.start)
            with OtherService(broker.brokers, "lapse") as service:
                command = {"op": "set", "key": 101, "action": "announce", "at": "2020-01-01T00:00Z"}
                service.send("commands", command)
                await fleet.until(done, 101)
                records = await service.receive("out", 101)
                assert sorted(int(record.key()) for record in records) == list(range(1, 102))
            await fleet.until("SELECT count(*) FROM lapse.broken", 0)
            assert await process.stop() == 0
