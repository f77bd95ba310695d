"""A rebalance waits out a dead member's session, and the living must not wait with it."""

import asyncio

from aiokafka import ConsumerRebalanceListener, TopicPartition

from lapse_runtime import kafka
from lapse_runtime.channel.kafka import KafkaInlet
from lapse_runtime.loops import running
from tests.support.waiting import until


class Stalling(ConsumerRebalanceListener):
    """Once armed, it holds up the group's next rebalance, as a dead member would."""

    def __init__(self):
        self.may_go_on = asyncio.Event()
        self.may_go_on.set()
        self.partitions = None
        self.is_stalling = False

    async def on_partitions_revoked(self, revoked):
        self.is_stalling = not self.may_go_on.is_set()
        await self.may_go_on.wait()

    async def on_partitions_assigned(self, assigned):
        self.partitions = assigned


async def test_a_worker_reads_through_a_rebalance_and_commits_what_it_has_read(kafka_fleet):
    settings = kafka_fleet.settings
    topic, group = settings.topic("deadlines"), f"{settings.namespace}.workers"
    received, assignments, stalling = [], [], Stalling()

    async with (
        kafka.producer(settings) as producer,
        kafka.consumer(settings, group, session_timeout_ms=120_000) as slow,
        kafka.consumer(settings, group) as newcomer,
        running(KafkaInlet(settings).receive(received.append, assignments.append)),
    ):
        slow.subscribe([topic], listener=stalling)
        await until(lambda: stalling.partitions and assignments and len(assignments[-1]) == 3)
        ours, rebalances = TopicPartition(topic, assignments[-1][0]), len(assignments)
        for message in (b"one", b"two", b"three"):
            await producer.send_and_wait(topic, message, partition=ours.partition)
        await until(lambda: len(received), 3)
        await until(lambda: newcomer.committed(ours), 3)

        stalling.may_go_on.clear()
        newcomer.subscribe([topic])
        await until(lambda: stalling.is_stalling)
        for number in range(20):  # over several of the worker's heartbeats, so that it knows
            await producer.send_and_wait(topic, b"%d" % number, partition=ours.partition)
            await until(lambda: len(received), 4 + number)
        assert len(assignments) == rebalances

        stalling.may_go_on.set()
        await until(lambda: len(assignments[-1]), 2)
