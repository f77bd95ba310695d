"""Other services' events, turned into timers: `<namespace>.commands` and the subscriptions."""

import asyncio
from functools import partial
from typing import NoReturn

from lapse_producer.intake import dead_letters, postponed, progress, timers
from lapse_producer.intake.reader import Reader
from lapse_producer.intake.registry import Registry
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import repeat, running, task_group
from lapse_runtime.store import event_waits
from lapse_schemas.definitions import Ref, Subscription

Feed = tuple[Ref, frozenset[str]]  # a definition, and its topics


async def run_intake(node: Node) -> None:
    if not node.settings.kafka_brokers:
        await repeat("intake", partial(_miss_kafka, node), progress.INTERVAL)
    node.heartbeat.me.has_kafka = True
    async with running(
        repeat("postponed", partial(postponed.resume, node), 0.25),
        repeat("dead letters", partial(dead_letters.forward, node), 0.5),
        repeat("dead letter pruning", partial(dead_letters.prune, node), 60),
        repeat("event progress", progress.ProgressWatch(node).run_once, 0.05),
        repeat("event memory", partial(timers.forget, node), 1),
    ):
        await _follow_definitions(node)


def _subscriptions(node: Node) -> set[Feed]:
    return {
        (Ref("subscription", name), frozenset(subscription.topics))
        for name, subscription in node.catalog.all("subscription", Subscription).items()
        if subscription.enabled
    }


async def _follow_definitions(node: Node) -> NoReturn:
    """Each feed has a consumer group of its own, so that one which fails hurts no other."""
    commands = Ref("commands"), frozenset([node.settings.topic("commands")])
    registry = Registry(node.settings)
    readers: dict[Feed, asyncio.Task[NoReturn]] = {}
    async with task_group() as tasks:
        while True:
            wanted = {commands, *_subscriptions(node)}
            for feed in readers.keys() - wanted:
                readers.pop(feed).cancel()
            for feed in wanted - readers.keys():
                readers[feed] = tasks.create_task(Reader(node, registry, *feed).run())
            await asyncio.sleep(0.1)


async def _miss_kafka(node: Node) -> None:
    if progress.has_events(node):
        await event_waits.note_no_kafka(node.db)
    for ref, _ in _subscriptions(node):
        node.broken.report(ref, "intake", "It needs Kafka. Set LAPSE_KAFKA_BROKERS.")
