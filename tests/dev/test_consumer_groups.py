"""What Lapse relies on in aiokafka's consumer groups, shown against the real broker."""

import asyncio
import uuid

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

PARTITIONS = {0, 1, 2, 3}


@pytest.fixture
async def topic(kafka_brokers):
    name = f"groups-{uuid.uuid4().hex}"
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka_brokers)
    await admin.start()
    await admin.create_topics([NewTopic(name, len(PARTITIONS), 1)])
    yield name
    await admin.delete_topics([name])
    await admin.close()


@pytest.fixture
def member(kafka_brokers, topic):
    return lambda: AIOKafkaConsumer(
        topic,
        bootstrap_servers=kafka_brokers,
        group_id=topic,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        heartbeat_interval_ms=100,
        fetch_max_wait_ms=100,
        metadata_max_age_ms=1000,
    )


@pytest.fixture
async def producer(kafka_brokers):
    async with AIOKafkaProducer(bootstrap_servers=kafka_brokers, acks="all") as producer:
        yield producer


def owned(consumer):
    return {partition.partition for partition in consumer.assignment()}


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def test_members_share_partitions_and_take_over_from_one_that_leaves(member, producer, topic):
    async with member() as staying:
        async with member() as leaving:
            await until(lambda: len(owned(staying)) == len(owned(leaving)) == 2)
            assert owned(staying) | owned(leaving) == PARTITIONS
            for partition in PARTITIONS:
                await producer.send_and_wait(topic, b"hello", partition=partition)
            for consumer in (staying, leaving):
                assert {(await consumer.getone()).partition for _ in range(2)} == owned(consumer)
            await staying.commit()
            uncommitted = owned(leaving)

        await until(lambda: owned(staying) == PARTITIONS)
        assert {(await staying.getone()).partition for _ in range(2)} == uncommitted


async def test_a_new_member_resumes_at_the_committed_offset(member, producer, topic):
    for value in (b"finished", b"held", b"unread"):
        await producer.send_and_wait(topic, value, partition=0)
    async with member() as first:
        assert [(await first.getone()).value for _ in range(2)] == [b"finished", b"held"]
        await first.commit({TopicPartition(topic, 0): 1})
    async with member() as second:
        assert [(await second.getone()).value for _ in range(2)] == [b"held", b"unread"]


async def test_an_aborted_transaction_is_not_delivered(kafka_brokers, member, topic):
    async with AIOKafkaProducer(bootstrap_servers=kafka_brokers, transactional_id=topic) as sender:
        await sender.begin_transaction()
        await sender.send_and_wait(topic, b"aborted", partition=0)
        await sender.abort_transaction()
        async with sender.transaction():
            await sender.send_and_wait(topic, b"committed", partition=0)
    async with member() as consumer:
        assert (await consumer.getone()).value == b"committed"
