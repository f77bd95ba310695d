"""Checks of Kafka and of the topics that Lapse uses."""

from lapse.operations.reports.doctor.finding import Findings, ok, problem, warning
from lapse_runtime import kafka
from lapse_runtime.kafka.topics import Topic, describe_each
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.catalog import Catalog
from lapse_schemas.definitions.events import Subscription
from lapse_schemas.errors import did_you_mean


async def check_own_topics(db: Database) -> Findings:
    settings = db.settings
    if not settings.kafka_brokers:
        yield ok("LAPSE_KAFKA_BROKERS is not set, which suits `lapse standalone` only.")
        return
    async with kafka.admin(settings) as admin:
        described = await describe_each(admin, kafka.partitions_wanted(settings))
        # All of them, since aiokafka's way of asking for one by name would create it.
        topics = {topic["topic"]: topic["partitions"] for topic in await admin.describe_topics()}
        replicas = kafka.replicas_wanted(settings, admin)
    yield ok(f"Connected to Kafka over {settings.kafka_protocol().upper()}.")
    if any(isinstance(each, Topic) and not each.id for each in described.values()):
        yield warning(
            "These brokers have no topic ids, so a topic that is deleted and made again may be "
            "taken for the old one, and its first records missed.",
            "When you replace a topic, delete its subscription and apply it again.",
        )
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


async def check_users_topics(db: Database) -> Findings:
    async with db.session() as session:
        catalog = await Catalog.load(session)
    named = [
        (f"subscription.{name}", topic)
        for name, subscription in catalog.all("subscription", Subscription).items()
        for topic in subscription.topics
    ]
    named += [
        (f"action.{name}", each.publish) for name, each in catalog.actions.items() if each.publish
    ]
    if not (named and db.settings.kafka_brokers):
        return
    async with kafka.admin(db.settings) as admin:
        existing = await admin.list_topics()
    missing = [(subject, topic) for subject, topic in named if topic not in existing]
    for subject, topic in missing:
        yield warning(
            f"[{subject}] names the topic {topic}, which is missing or hidden from this user."
            + did_you_mean(topic, existing),
            "Create it, or grant it to Lapse.",
        )
    if not missing:
        yield ok("Every topic that a definition names exists.")
