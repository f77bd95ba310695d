"""The other side: a service that talks to Kafka through librdkafka, and a webhook's endpoint."""

import json
import secrets
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import jsonschema
from aiohttp import web
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)

from tests.support.waiting import until

ROOT = Path(__file__).parents[2]


def check_contract(name, message):
    schema = json.loads((ROOT / "schemas" / "json" / f"{name}.json").read_text())
    jsonschema.validate(message, schema)


class OtherService:
    """Its topics' names are given without the namespace, which is put before them."""

    def __init__(self, brokers, namespace):
        self.options = {"bootstrap.servers": brokers, "log_level": 0}
        self.namespace = namespace
        self.admin = AdminClient(self.options)
        self.producer = self.new_producer()
        self._consumers = {}
        self._received = defaultdict(list)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for consumer in self._consumers.values():
            consumer.close()

    def new_producer(self, **options):
        options = {name.replace("_", "."): value for name, value in options.items()}
        java = {"partitioner": "murmur2_random", "linger.ms": 2, "message.max.bytes": 10**7}
        return Producer(self.options | java | options)

    def name(self, topic):
        return f"{self.namespace}.{topic}"

    def topics(self):
        return self.admin.list_topics(timeout=30).topics

    async def create(self, topic, partitions=1, **config):
        config = {name.replace("_", "."): str(value) for name, value in config.items()}
        new = NewTopic(self.name(topic), partitions, config=config)
        self.admin.create_topics([new])[new.topic].result()
        await until(lambda: new.topic in self.topics())

    async def delete(self, topic):
        self.admin.delete_topics([self.name(topic)])[self.name(topic)].result()
        await until(lambda: self.name(topic) not in self.topics())
        self.producer = self.new_producer()

    def configure(self, topic, name, value):
        entry = ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", self.name(topic), incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()

    def send(self, topic, *values, producer=None, key="k", **options):
        """Values share a key, and so keep their order, unless `key` is None."""
        producer, errors = producer or self.producer, []
        for value in values:
            content = value if isinstance(value, bytes | None) else json.dumps(value).encode()
            producer.produce(
                self.name(topic), content, key, on_delivery=lambda e, _: errors.append(e), **options
            )
        assert producer.flush(30) == 0
        assert errors == [None] * len(values)

    def received(self, topic):
        if topic not in self._consumers:
            if not (found := self.topics().get(self.name(topic))):
                return []
            own = {"group.id": secrets.token_hex(), "enable.auto.commit": False}
            consumer = Consumer(self.options | own | {"fetch.wait.max.ms": 50})
            consumer.assign(
                [TopicPartition(found.topic, each, OFFSET_BEGINNING) for each in found.partitions]
            )
            self._consumers[topic] = consumer
        polled = self._consumers[topic].consume(10_000, 0.01)
        self._received[topic] += [record for record in polled if not record.error()]
        return self._received[topic]

    async def receive(self, topic, count):
        await until(lambda: len(self.received(topic)), count)
        return self._received[topic]

    async def dead_letters(self, count):
        letters = [json.loads(each.value()) for each in await self.receive("dead-letters", count)]
        for letter in letters:
            check_contract("dead-letter", letter)
        return letters


@dataclass
class Call:
    headers: dict
    body: bytes
    at: float


class Endpoint:
    """Answers 204 on every path that has no handler in `replies`."""

    def __init__(self):
        self.calls = defaultdict(list)
        self.replies = {}

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.calls[request.path].append(Call(headers, await request.read(), time.monotonic()))
        reply = self.replies.get(request.path)
        return await reply(request) if reply else web.Response(status=204)
