"""Measure events in and out, beside a bare aiokafka or aiohttp loop over the same records."""

import argparse
import asyncio
import json
import secrets
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import asyncpg
import fastavro
import uvloop
from aiohttp import web
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewTopic

from bench.__main__ import open_servers
from bench.children import Children, RunFailed
from bench.contender import Servers
from bench.machine import describe_machine
from bench.measure import connect
from bench.peers.base import PROGRAMS
from bench.results import number
from lapse_runtime import kafka
from lapse_schemas.settings import Settings

LAPSE = [sys.executable, "-m", "lapse"]
PARTITIONS = 12
PATIENCE = 120
DEFINITIONS = """
[commands]
allow = ["publish"]

[subscription.orders]
topics      = ["{namespace}.orders"]
key         = "order_id"
set_when    = "type == 'order.created'"
at          = "pay_by"
cancel_when = "type == 'order.paid'"
payload     = "{{customer: customer, total: total}}"
action      = "publish"

[action.publish]
publish = "{namespace}.out"

[action.webhook]
webhook = "${{URL}}"
secret  = "${{SECRET}}"
"""

ORDER_SCHEMA = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "type", "type": "string"},
        {"name": "order_id", "type": "string"},
        {"name": "pay_by", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "customer", "type": "string"},
        {"name": "total", "type": "double"},
    ],
}
SCHEMA_PREFIX = b"\0\0\0\0\1"  # Confluent's: a zero, and the schema's id

Rates = dict[str, float]  # records a second


@dataclass(frozen=True)
class Site:
    """An installation of Lapse that serves one run."""

    settings: Settings
    db: asyncpg.Connection
    children: Children

    def topic(self, name: str) -> str:
        return f"{self.settings.namespace}.{name}"

    async def start(self, *roles: str, **environment: str) -> None:
        for role in roles:
            ready = "assigned" if role == "worker" else "started"
            await self.children.spawn(role, [*LAPSE, role], ready=ready, **environment)

    async def until(self, query: str) -> Any:
        give_up_at = time.monotonic() + PATIENCE
        while not (found := await self.db.fetchval(query)):
            self.children.check_alive()
            if time.monotonic() > give_up_at:
                raise self.children.running[-1].failure("did not finish")
            await asyncio.sleep(0.02)
        return found


@asynccontextmanager
async def fresh_site(servers: Servers) -> AsyncIterator[Site]:
    name = f"bench_{secrets.token_hex(4)}"
    url = urlsplit(servers.database_url)._replace(path=f"/{name}").geturl()
    given = {"database_url": url, "kafka_brokers": servers.brokers, "namespace": name}
    settings = Settings.model_validate(given)
    async with connect(servers.database_url) as owner, kafka.admin(settings) as admin:
        await owner.execute(f"CREATE DATABASE {name}")
        with tempfile.TemporaryDirectory() as folder:
            environment = {f"LAPSE_{setting.upper()}": value for setting, value in given.items()}
            children, file = Children(Path(folder), environment), Path(folder, "lapse.toml")
            try:
                topics = [NewTopic(f"{name}.{each}", PARTITIONS, 1) for each in ("orders", "out")]
                await admin.create_topics(topics)
                file.write_text(DEFINITIONS.format(namespace=name))
                await children.call("migrate", [*LAPSE, "migrate"])
                await children.call("apply", [*LAPSE, "apply", file])
                async with connect(url) as db:
                    await db.execute(f"SET search_path = {name}")
                    yield Site(settings, db, children)
            finally:
                children.stop()
                await owner.execute(f"DROP DATABASE {name} WITH (FORCE)")
                listed = await admin.list_topics()
                await admin.delete_topics([each for each in listed if each.startswith(name)])


def payload(n: int) -> dict[str, object]:
    return {"customer": f"customer-{n % 5_000}", "total": n % 900 + 0.5}


def command(n: int, at: datetime) -> dict[str, object]:
    return {"op": "set", "key": f"order-{n}", "action": "publish", "at": at, "payload": payload(n)}


def order(n: int, at: datetime) -> dict[str, object]:
    return {"type": "order.created", "order_id": f"order-{n}", "pay_by": at, **payload(n)}


def to_json(event: object) -> bytes:
    return json.dumps(event, default=datetime.isoformat).encode()


@asynccontextmanager
async def serving(
    answer: Callable[[web.BaseRequest], Awaitable[web.Response]],
) -> AsyncIterator[str]:
    """The URL of an HTTP server on loopback."""
    server = web.ServerRunner(web.Server(answer, access_log=None))
    await server.setup()
    try:
        await web.TCPSite(server, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{server.addresses[0][1]}"
    finally:
        await server.cleanup()


async def intake(
    topic: str,
    event: Callable[[int, datetime], object],
    site: Site,
    records: int,
    encode: Callable[[object], bytes] = to_json,
    decode: Callable[[bytes], object] = json.loads,
    **environment: str,
) -> Rates:
    """Every record sets a new timer. The middle is timed, when as much is under way at each end."""
    topic, tomorrow = site.topic(topic), datetime.now(UTC) + timedelta(days=1)
    async with kafka.producer(site.settings, linger_ms=20) as producer:
        for n in range(records):
            value = encode(event(n, tomorrow + timedelta(milliseconds=n)))
            await producer.send(topic, value, partition=n % PARTITIONS)
    bare = await bare_consuming(site, topic, records, decode)

    await site.start("producer", **environment)
    passed = "SELECT sum(next_offset)::bigint FROM stream HAVING sum(next_offset) >= {}"
    first, began = await site.until(passed.format(records * 0.1)), time.perf_counter()
    last, ended = await site.until(passed.format(records * 0.9)), time.perf_counter()
    await site.until(passed.format(records))
    expect(await site.db.fetchval("SELECT count(*) FROM timer"), records)
    return {"lapse": (last - first) / (ended - began), "bare": bare}


async def avro_intake(site: Site, records: int) -> Rates:
    schema = fastavro.parse_schema(ORDER_SCHEMA)

    def encode(event: object) -> bytes:
        fastavro.schemaless_writer(data := BytesIO(), schema, event)
        return SCHEMA_PREFIX + data.getvalue()

    def decode(value: bytes) -> object:
        return fastavro.schemaless_reader(BytesIO(value[len(SCHEMA_PREFIX) :]), schema, None)

    async def registry(_: web.BaseRequest) -> web.Response:
        return web.json_response({"schema": json.dumps(ORDER_SCHEMA)})

    async with serving(registry) as url:
        return await intake(
            "orders", order, site, records, encode, decode, LAPSE_SCHEMA_REGISTRY_URL=url
        )


async def bare_consuming(
    site: Site, topic: str, records: int, decode: Callable[[bytes], object]
) -> float:
    options = {"bootstrap_servers": site.settings.brokers(), "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(topic, **options) as consumer:
        await consumer.getone()
        began, left = time.perf_counter(), records - 1
        async for record in consumer:
            decode(record.value)
            if not (left := left - 1):
                break
        return records / (time.perf_counter() - began)


async def fire(site: Site, action: str, records: int, **environment: str) -> float:
    """Timed from the timers' one deadline until the last outcome is recorded."""
    await site.start("producer", "worker", **environment)
    due = await site.db.fetchval("SELECT now()") + timedelta(seconds=3 + records / 20_000)
    keys = [f"order-{n}" for n in range(records)]
    payloads = [json.dumps(payload(n)) for n in range(records)]
    await site.db.execute(
        "SELECT set_timers($1, $2, $3::timestamptz[], $4)", keys, action, [due] * records, payloads
    )
    await site.db.execute("VACUUM ANALYZE timer")
    if await site.db.fetchval("SELECT clock_timestamp() > $1", due):
        raise RunFailed("the timers fell due while they were being set")
    await site.until(f"SELECT sum(size) >= {records} FROM run WHERE outcome = 'done'")
    taken: timedelta = await site.db.fetchval("SELECT clock_timestamp() - $1", due)
    return records / taken.total_seconds()


async def publish(site: Site, records: int) -> Rates:
    rate, topic = await fire(site, "publish", records), site.topic("out")
    site.children.stop()
    async with kafka.consumer(site.settings, None) as consumer:
        partitions = [TopicPartition(topic, each) for each in range(PARTITIONS)]
        expect(sum((await consumer.end_offsets(partitions)).values()), records)
        consumer.assign(partitions)
        sample = await consumer.getone()
    return {"lapse": rate, "bare": await bare_producing(site, topic, sample.headers, records)}


async def bare_producing(
    site: Site, topic: str, headers: Sequence[tuple[str, bytes]], records: int
) -> float:
    events = []
    for n in range(records):
        key = f"order-{n}".encode()
        own = {"ce_id": str(uuid.uuid4()).encode(), "ce_subject": key}
        events.append((key, payload(n), list((dict(headers) | own).items())))
    async with AIOKafkaProducer(bootstrap_servers=site.settings.brokers(), acks="all") as producer:
        await producer.partitions_for(topic)
        began = time.perf_counter()
        for key, data, attributes in events:
            await producer.send(topic, json.dumps(data).encode(), key, headers=attributes)
        await producer.flush()
        return records / (time.perf_counter() - began)


async def webhooks(site: Site, records: int) -> Rates:
    """The bare loop sends Lapse's requests again as they are, so it neither encodes nor signs."""
    received: list[tuple[bytes, dict[str, str]]] = []

    async def receive(request: web.BaseRequest) -> web.Response:
        received.append((await request.read(), dict(request.headers)))
        return web.Response(status=204)

    def expect_each_once() -> None:
        expect(len(received), records)
        expect(len({json.loads(body)["key"] for body, _ in received}), records)

    async with serving(receive) as url:
        rate = await fire(site, "webhook", records, URL=url, SECRET=secrets.token_hex(16))
        site.children.stop()
        expect_each_once()
        file = site.children.logs / "requests.json"
        file.write_text(json.dumps(received, default=bytes.decode))
        received.clear()
        bare = await site.children.call("bare", [sys.executable, PROGRAMS / "post.py", url, file])
        expect_each_once()
    return {"lapse": rate, "bare": records / float(bare.output)}


def expect(found: int, wanted: int) -> None:
    if found != wanted:
        raise RunFailed(f"{found:,} came out, where {wanted:,} went in")


WORKS: dict[str, tuple[Callable[[Site, int], Awaitable[Rates]], int]] = {
    "commands": (partial(intake, "commands", command), 250_000),
    "subscription": (partial(intake, "orders", order), 250_000),
    "avro": (avro_intake, 150_000),
    "publish": (publish, 60_000),
    "webhook": (webhooks, 20_000),
}


async def measure(arguments: argparse.Namespace, servers: Servers) -> None:
    path: Path = arguments.results
    results = json.loads(path.read_text()) if path.exists() else {"works": {}}
    results["machine"] = await describe_machine(servers.database_url)
    for name in arguments.only:
        work, full_size = WORKS[name]
        records, runs = round(full_size * arguments.scale), []
        for _ in range(arguments.runs):
            async with fresh_site(servers) as site:
                rates = await work(site, records)
            ratio = {"ratio": rates["lapse"] / rates["bare"]} if "bare" in rates else {}
            runs.append({figure: round(value, 2) for figure, value in (rates | ratio).items()})
        medians = {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}
        print(f"{name}:", ", ".join(f"{figure} {number(n)}" for figure, n in medians.items()))
        results["works"][name] = {"records": records, "median": medians, "runs": runs}
        path.write_text(json.dumps(results, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.events", description=__doc__)
    option = parser.add_argument
    option("--only", nargs="+", choices=WORKS, default=list(WORKS), help="these works")
    option("--runs", type=int, default=3, help="of each work")
    option("--scale", type=float, default=1.0, help="multiplies the number of records")
    option("--servers", type=Path, metavar="DIR", help="use those of `lapse dev --dir DIR`")
    option("--results", type=Path, metavar="FILE", default=Path(__file__).with_suffix(".json"))
    arguments = parser.parse_args()
    try:
        with open_servers(arguments.servers) as servers:
            uvloop.run(measure(arguments, servers))
    except RunFailed as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
