"""Avro, Protobuf and JSON Schema, as confluent-kafka's serializers write them."""

import json
import random
import time
from datetime import datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer, decimal_to_protobuf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.type import money_pb2

from lapse.operations import dead_letters
from lapse_producer.intake.memory import Instruction
from lapse_producer.intake.parsers import SubscriptionParser
from lapse_producer.intake.refusal import Refused
from lapse_producer.intake.registry import Registry, RegistryUnavailable
from lapse_schemas.definitions import Subscription
from lapse_schemas.settings import Settings, variable
from lapse_schemas.units import to_micros
from tests.events.registry import SchemaRegistry
from tests.support.waiting import until

AT = datetime.fromisoformat("2090-01-31T09:00:00.123Z")
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
CUSTOMER = {"type": "record", "name": "shop.Customer", "fields": [{"name": "id", "type": "long"}]}
FIELDS = {
    "id": "long",
    "at": ["null", {"type": "long", "logicalType": "timestamp-millis"}],
    "local": {"type": "long", "logicalType": "local-timestamp-micros"},
    "total": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2},
    "customer": "shop.Customer",
}
ORDER = {
    "type": "record",
    "name": "shop.Order",
    "fields": [{"name": name, "type": type} for name, type in FIELDS.items()],
}
TOTAL = Decimal("12345678901234567890.10")
VALUES = {
    "id": 17,
    "at": AT,
    "local": datetime.fromisoformat("2090-01-31T18:00:00.123"),
    "total": TOTAL,
    "customer": {"id": 5},
}
PROTO_FILES = [
    """name: "shop/customer.proto" package: "shop" syntax: "proto3"
    message_type { name: "Customer" field { name: "id" number: 1 type: TYPE_INT64 } }""",
    """name: "shop/order.proto" package: "shop" syntax: "proto3"
    dependency: ["shop/customer.proto", "google/protobuf/timestamp.proto",
                 "google/type/money.proto", "confluent/type/decimal.proto"]
    message_type { name: "First" field { name: "id" number: 1 type: TYPE_STRING } }
    message_type { name: "Events" nested_type { name: "Other" } nested_type {
        name: "Order"
        enum_type { name: "State" value { name: "CREATED" number: 0 } }
        field { name: "id" number: 1 type: TYPE_INT64 }
        field { name: "at" number: 2 type_name: ".google.protobuf.Timestamp" }
        field { name: "total" number: 3 type_name: ".confluent.type.Decimal" }
        field { name: "customer" number: 4 type_name: "Customer" }
        field { name: "state" number: 5 type_name: "State" }
        field { name: "item_ids" number: 6 type: TYPE_INT64 label: LABEL_REPEATED }
        field { name: "tip" number: 7 type_name: ".google.type.Money" }
    } }""",
]


@pytest.fixture
async def registry():
    async with SchemaRegistry() as registry:
        yield registry


@pytest.fixture(scope="module")
def proto_order():
    pool = descriptor_pool.Default()
    for text in PROTO_FILES:
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Events.Order"))
    total, tip = decimal_to_protobuf(TOTAL, 2), money_pb2.Money(units=3)
    return order(id=17, at=AT, total=total, customer={"id": 5}, item_ids=[2**60], tip=tip)


def avro(schema=ORDER, **options):
    def make(client):
        client.register_schema("shop/customer", Schema(json.dumps(CUSTOMER), "AVRO"))
        references = [SchemaReference("shop.Customer", "shop/customer", 1)]
        written = Schema(json.dumps(schema), "AVRO", references)
        return AvroSerializer(client, written, conf=BY_TOPIC | options)

    return make


def reader(registry, **fields):
    usual = {"topics": ["t"], "action": "a", "key": "id", "at": "at"}
    subscription = Subscription.parse(usual | {"payload": "[total, customer.id]"} | fields)
    settings = Settings(database_url="postgresql://unused", **registry.fields if registry else {})
    parser = SubscriptionParser(subscription, Registry(settings))

    async def read(value, key=None, headers=(), timestamp=1):
        record = SimpleNamespace(
            topic="t", key=key, value=value, headers=headers, timestamp=timestamp
        )
        return (await parser.parse_all([record], 1))[0]

    return read


def essence(instruction):
    assert isinstance(instruction, Instruction), instruction
    return instruction.key, instruction.at, instruction.payload


EXPECTED = "17", to_micros(AT), f"[{TOTAL},5]"


async def test_avro_is_read_with_its_references_and_logical_types(registry):
    value = await registry.serialize(avro(), VALUES)
    assert essence(await reader(registry)(value)) == EXPECTED
    assert essence(await reader(registry, at="local", zone="Asia/Seoul")(value)) == EXPECTED
    assert "no offset" in str(await reader(registry, at="local")(value))
    in_union = await registry.serialize(avro(["shop.Customer", ORDER]), ("shop.Order", VALUES))
    assert essence(await reader(registry)(in_union)) == EXPECTED

    key = await registry.serialize(avro({"type": "long"}), 17, "key")
    assert essence(await reader(registry, key="kafka.key")(value, key)) == EXPECTED
    headers, in_header = [], avro(**{"schema.id.serializer": header_schema_id_serializer})
    bare = await registry.serialize(in_header, VALUES, headers=headers)
    assert essence(await reader(registry)(bare, headers=headers)) == EXPECTED


async def test_protobuf_is_read_with_its_imports_and_well_known_types(registry, proto_order):
    def protobuf(client):
        return ProtobufSerializer(type(proto_order), client, BY_TOPIC)

    value = await registry.serialize(protobuf, proto_order)
    condition = f"state == 'CREATED' && item_ids[0] == `{2**60}` && tip.units > `2`"
    assert essence(await reader(registry, set_when=condition)(value)) == EXPECTED
    unset = await registry.serialize(protobuf, type(proto_order)(id=17))
    assert "`at` is missing" in str(await reader(registry)(unset))

    rng, read = random.Random(3), reader(registry)
    samples = [value, await registry.serialize(avro(), VALUES)]
    for _ in range(2_000):
        mangled = bytearray(rng.choice(samples))
        mangled[rng.randrange(5, len(mangled))] = rng.randrange(256)
        outcome = await read(bytes(mangled[: rng.choice([None, rng.randrange(5, len(mangled))])]))
        assert isinstance(outcome, Instruction | Refused)


async def test_json_behind_a_prefix_needs_no_registry_and_avro_says_that_it_does(registry):
    def json_schema(client):
        return JSONSerializer('{"title": "Order", "type": "object"}', client, conf=BY_TOPIC)

    value = await registry.serialize(json_schema, {"id": 17, "at": AT.isoformat()})
    assert essence(await reader(None)(value))[:2] == EXPECTED[:2]
    refusal = await reader(None)(await registry.serialize(avro(), VALUES))
    assert "set LAPSE_SCHEMA_REGISTRY_URL" in str(refusal)


async def test_only_a_registry_that_works_can_make_a_dead_letter(registry):
    value, unknown = await registry.serialize(avro(), VALUES), b"\0\0\0\0\x63data"
    assert "does not have the schema 99" in str(await reader(registry)(unknown))
    with pytest.raises(RegistryUnavailable):  # it may have been registered this moment
        await reader(registry)(unknown, timestamp=time.time() * 1000)
    for registry.status in 401, 404, 429, 503:
        with pytest.raises(RegistryUnavailable, match=str(registry.status)):
            await reader(registry)(value)


async def test_an_outage_of_the_registry_delays_records_and_loses_none(
    kafka_fleet, service, registry
):
    fleet, schema = kafka_fleet, kafka_fleet.namespace
    await service.create("orders", partitions=3)
    await fleet.apply(f"""
        [action.a]
        sql = "SELECT 1"
        [subscription.orders]
        topics = ["{schema}.orders"]
        action = "a"
        key = "id"
        at = "at"
        """)
    values = [await registry.serialize(avro(), VALUES | {"id": id}) for id in range(3)]
    registry.status = 503
    service.send("orders", {"id": "before", "at": AT.isoformat()}, *values)
    service.send("orders", {"id": "after", "at": AT.isoformat()})
    environment = {variable(name): value for name, value in registry.fields.items()}
    [process] = await fleet.start("standalone", **environment)
    assert "registry answered 503" in await fleet.until(f"SELECT error FROM {schema}.broken")

    registry.status = 200
    keys = f"SELECT array_agg(key ORDER BY key) FROM {schema}.timer"
    await fleet.until(keys, ["0", "1", "2", "after", "before"])
    await until(lambda: fleet.sql.fetchval(f"SELECT count(*) FROM {schema}.broken"), 0)
    assert not (await dead_letters.list_letters(fleet.db, dead_letters.Selection())).items
    assert registry.fields["schema_registry_password"] not in process.log()
    tried = await fleet.cli("try", "orders", **environment)
    assert '"total":12345678901234567890.10' in tried.stdout
