"""What can be done to a stage. Each fault mends what it broke, and returns when that is done."""

import asyncio
import os
import signal
from contextlib import suppress

from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions

from lapse_runtime import kafka
from tests.support.waiting import until


async def kill(stage, member):
    """As a supervisor would, start its successor at once."""
    with stage.abruptly():
        await stage.end(member, signal.SIGKILL)
    await stage.start(member.role)


async def restart(stage, member):
    await stage.end(member)
    await stage.start(member.role)


async def freeze(stage, member, seconds):
    with stage.abruptly():
        member.send(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        member.send(signal.SIGCONT)


async def spring_trap(stage, worker, place, number):
    """Have a worker send itself a signal at a place in handlers.py, and wait until it has."""
    trap = stage.directory / f"trap-{worker.pid}-{place}"
    stopped_or_dead = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
    with stage.abruptly():
        trap.symlink_to(str(int(number)))  # which, unlike a file, appears with its content
        await until(lambda: os.waitid(os.P_PID, worker.pid, stopped_or_dead), patience=120)


async def kill_at(stage, worker, place):
    await spring_trap(stage, worker, place, signal.SIGKILL)
    await kill(stage, worker)


async def freeze_at(stage, worker, place, seconds):
    await spring_trap(stage, worker, place, signal.SIGSTOP)
    await freeze(stage, worker, seconds)


async def crash(stage, server, seconds):
    with stage.abruptly():
        await asyncio.to_thread(server.kill)
        await asyncio.sleep(seconds)
        await asyncio.to_thread(server.start)


async def freeze_kafka(stage, seconds):
    with stage.abruptly():
        os.kill(stage.servers.kafka.pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(seconds)
        finally:
            os.kill(stage.servers.kafka.pid, signal.SIGCONT)


async def end_connections(stage):
    with stage.abruptly():
        await stage.sql.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1",
            stage.namespace,
        )


async def lose_commit_replies(stage, member, count):
    with stage.abruptly():
        member.link.commit_replies_to_lose = count
        await until(lambda: member.link.commit_replies_to_lose, 0, patience=120)


async def silence(stage, member, seconds=0):
    """Its connections go silent for good, and for `seconds` new ones do too."""
    with stage.abruptly():
        member.link.silence()
        member.link.is_dark = True
        await asyncio.sleep(seconds)
        member.link.is_dark = False


async def silence_in_transaction(stage, worker):
    await spring_trap(stage, worker, "transaction", signal.SIGSTOP)
    await silence(stage, worker)
    worker.send(signal.SIGCONT)


async def hold_locks(stage, statement, seconds):
    async with stage.sql.acquire() as connection, connection.transaction():
        await connection.execute(statement)
        await asyncio.sleep(seconds)


async def delete_topic(stage):
    async with kafka.admin(stage.fleet.settings) as admin:
        await admin.delete_topics([_topic(stage)])


async def add_partitions(stage, count):
    total = len(await topic_ends(stage)) + count
    async with kafka.admin(stage.fleet.settings) as admin:
        await admin.create_partitions({_topic(stage): NewPartitions(total)})


async def topic_ends(stage):
    async with kafka.admin(stage.fleet.settings) as admin:
        [topic] = await admin.describe_topics([_topic(stage)])
    partitions = [TopicPartition(_topic(stage), each["partition"]) for each in topic["partitions"]]
    async with kafka.consumer(stage.fleet.settings, None) as consumer:
        consumer.assign(partitions)
        return await consumer.end_offsets(partitions)


async def rewind_offsets(stage):
    """Kafka allows this only while the group is empty."""
    partitions = list(await topic_ends(stage))
    async with kafka.consumer(stage.fleet.settings, f"{stage.namespace}.workers") as consumer:
        consumer.assign(partitions)
        await consumer.commit(dict.fromkeys(partitions, 0))


async def replay(stage, records=100):
    """Write each partition's latest records again, to the next partition."""
    settings, ends = stage.fleet.settings, await topic_ends(stage)
    async with kafka.consumer(settings, None) as consumer, kafka.producer(settings) as producer:
        consumer.assign(list(ends))
        for partition, end in ends.items():
            consumer.seek(partition, max(0, end - records))
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                for partition, found in (await consumer.getmany(timeout_ms=3_000)).items():
                    following = (partition.partition + 1) % len(ends)
                    for record in found:
                        await producer.send(partition.topic, record.value, partition=following)
                await producer.flush()


def _topic(stage):
    return stage.fleet.settings.topic("deadlines")
