"""A fleet whose broker has stopped, and `lapse standalone`, against the fleet on Kafka."""

from collections.abc import AsyncIterator

from bench.ours.contenders import LAPSE
from bench.width.figures import Figure, compared
from bench.width.loads import Rows, backlog_and_trickle
from bench.width.stage import WORKERS, Stage
from lapse.dev import free_port
from lapse.dev.kafka import KafkaServer
from lapse_runtime.channel.bypass import BYPASS_ONLY


async def without_kafka(stage: Stage) -> AsyncIterator[Figure]:
    with KafkaServer(stage.folder / "kafka") as broker:  # its own, since it is to be stopped
        stage.children.environment["LAPSE_KAFKA_BROKERS"] = broker.brokers
        await stage.children.call("migrate", [*LAPSE, "migrate"])
        await stage.start_lapse()
        theirs = await _measure(stage, "on_kafka")
    noticed = f"SELECT count(*) = {WORKERS} FROM lapse.instance WHERE partitions = $1"
    await stage.until(noticed, BYPASS_ONLY)
    for figure in compared(await _measure(stage, "broker_stopped"), "on Kafka", theirs):
        yield figure

    stage.children.stop()
    stage.children.running.clear()
    del stage.children.environment["LAPSE_KAFKA_BROKERS"]
    await stage.children.spawn(
        "standalone", [*LAPSE, "standalone"], ready='"started"', LAPSE_HTTP_PORT=str(free_port())
    )
    for figure in compared(await _measure(stage, "standalone"), "on Kafka", theirs):
        yield figure


async def _measure(stage: Stage, name: str) -> list[Figure]:
    await (table := Rows(name)).create(stage)
    await stage.apply(table.definition())
    return await backlog_and_trickle(stage, table, name.replace("_", " "), 300_000)
