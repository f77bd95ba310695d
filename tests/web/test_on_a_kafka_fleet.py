"""Edits, Runs and Explain, where several workers send webhooks and publish events."""

import json

import httpx
import pytest
from aiohttp import web

from tests.events.outside import Endpoint, OtherService
from tests.support.waiting import until
from tests.web.shop import ADMIN, TOKEN, all_pages, answer


@pytest.mark.slow
async def test_what_the_api_tells_is_what_the_outside_saw(kafka_fleet, kafka_brokers):
    async def refuse_seven(request):
        is_seven = endpoint.calls["/hook"][-1].body.count(b'"key":"7"')
        return web.Response(status=500 if is_seven else 204)

    fleet = kafka_fleet
    await fleet.sql.execute("CREATE TABLE orders (id bigint PRIMARY KEY, pay_by timestamptz)")
    async with Endpoint() as endpoint, httpx.AsyncClient(headers=ADMIN, trust_env=False) as api:
        with OtherService(kafka_brokers, fleet.namespace) as other:
            await other.create("ticks")
            endpoint.replies["/hook"] = refuse_seven
            await fleet.apply(f"""
                [action.notify]
                webhook = "{endpoint.url}/hook"
                retries = 1
                backoff = "10ms"
                [action.announce]
                publish = "{other.name("ticks")}"
                [expiry.orders]
                table = "orders"
                deadline = "pay_by"
                delete = true
                action = "notify"
                """)
            roles = "api", "producer", "worker", "worker", "worker"
            server, *_ = await fleet.start(*roles, LAPSE_API_TOKEN=TOKEN)
            api.base_url, api.timeout = f"{await server.url()}/api", 60
            await fleet.sql.execute("INSERT INTO orders SELECT generate_series(1, 50), now()")

            def editions():
                return [json.loads(each.value())["edition"] for each in other.received("ticks")]

            tick = {"every": "200ms", "action": "announce", "payload": {"edition": 1}}
            await answer(api.put("/schedules/tick", json=tick), 201)
            await until(editions)
            await answer(api.patch("/schedules/tick", json={"payload": {"edition": 2}}))
            await until(lambda: 2 in editions())
            await answer(api.post("/schedules/tick/pause"))

            async def agrees():
                runs = await all_pages(api, "/runs", name="schedule.tick", outcome="done")
                return sum(run["size"] for run in runs) == len(editions())

            await until(agrees)
            assert editions() == sorted(editions())

            async def explained(key):
                found = await answer(api.get("/explain/orders", params={"key": key}))
                return found["state"], [each["outcome"] for each in found["history"]]

            await until(lambda: explained(7), ("parked", ["parked", "failed", "done"]))
            await until(lambda: explained(8), ("fired", ["done", "done"]))
            assert len(await all_pages(api, "/runs", name="expiry.orders", key=7)) == 3
            del endpoint.replies["/hook"]
            await answer(api.post("/failures/retry", json={"name": "expiry.orders", "count": 1}))
            await until(lambda: explained(7), ("fired", ["done", "parked", "failed", "done"]))
            assert len(endpoint.calls["/hook"]) == 52
