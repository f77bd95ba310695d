"""Checks of Kafka and of Lapse's topics."""

from lapse.operations.doctor.finding import Findings, ok, problem, warning
from lapse_runtime import kafka
from lapse_runtime.database import Database


async def check_topics(db: Database) -> Findings:
    settings = db.settings
    if not settings.kafka_brokers:
        yield ok("LAPSE_KAFKA_BROKERS is not set, which suits `lapse standalone` only.")
        return
    async with kafka.admin(settings) as admin:
        # All of them, since asking for a topic by name would create it.
        topics = {topic["topic"]: topic["partitions"] for topic in await admin.describe_topics()}
        replicas = await kafka.replicas_wanted(settings, admin)
    yield ok(f"Connected to Kafka over {settings.kafka_protocol().upper()}.")
    for name, wanted in kafka.partitions_wanted(settings).items():
        if not (partitions := topics.get(name)):
            yield problem(
                f"The topic {name} does not exist, or is hidden from this user.",
                f"Run `lapse migrate`, or have it created with {wanted} partitions and granted.",
            )
        elif any(partition["leader"] < 0 for partition in partitions):
            yield problem(f"The topic {name} has partitions with no leader.", "Start its brokers.")
        elif len(partitions) < wanted:
            yield warning(
                f"The topic {name} has {len(partitions)} partitions, so as many processes at most "
                "can read it.",
                f"Give it {wanted}, or set LAPSE_KAFKA_PARTITIONS to what it has.",
            )
        elif (in_sync := min(len(partition["isr"]) for partition in partitions)) < replicas:
            yield warning(
                f"The topic {name} has partitions with only {in_sync} of {replicas} replicas.",
                "Start the brokers that are down, or add replicas with kafka-reassign-partitions.",
            )
        else:
            yield ok(f"The topic {name} has partitions: {len(partitions)}, replicas: {in_sync}.")
