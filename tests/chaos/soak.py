"""Random faults, which overlap, under load."""

import asyncio
import random
import time
from collections import Counter

from aiokafka.errors import KafkaError

from lapse_runtime.loops import task_group
from lapse_runtime.postgres.errors import is_outage
from tests.chaos import bad_citizens, faults
from tests.chaos.scenarios import Scenario

GAP = 2.5  # mean seconds from one fault to the next
PLACES = ["transaction", "committed", "lease"]
SOME_ROWS = "SELECT FROM coupon WHERE NOT is_used ORDER BY expires_at LIMIT 500 FOR UPDATE"


def _menu(stage, chance):
    """Each fault's weight, what it strikes, and how."""
    seconds, place = chance.uniform(1, 10), chance.choice(PLACES)
    table = chance.choice(["story", "effect", stage.named("lapse.timer")])
    return {
        "worker killed": (8, "worker", faults.kill),
        "worker killed in a handler": (8, "worker", faults.kill_at, place),
        "producer killed": (8, "producer", faults.kill),
        "worker restarted": (5, "worker", faults.restart),
        "producer restarted": (4, "producer", faults.restart),
        "worker frozen": (8, "worker", faults.freeze, seconds),
        "worker frozen in a handler": (8, "worker", faults.freeze_at, place, seconds),
        "producer frozen": (6, "producer", faults.freeze, seconds),
        "worker's commit replies lost": (8, "worker", faults.lose_commit_replies, 10),
        "producer's commit replies lost": (4, "producer", faults.lose_commit_replies, 10),
        "worker's link silent": (3, "worker", faults.silence, seconds / 2),
        "worker's link silent in a handler": (2, "worker", faults.silence_in_transaction),
        "producer's link silent": (3, "producer", faults.silence, seconds / 2),
        "connections ended": (6, "postgres", faults.end_connections),
        "rows locked": (3, "postgres", faults.hold_locks, SOME_ROWS + " SKIP LOCKED", seconds / 3),
        "table locked": (3, "postgres", faults.hold_locks, f"LOCK {table}", seconds / 10),
        "PostgreSQL crashed": (2, "postgres", faults.crash, stage.servers.postgres, seconds / 4),
        "bad citizens": (4, "users", bad_citizens.let_loose, seconds),
        "records replayed": (5, "kafka", faults.replay),
        "partition added": (1.5, "kafka", faults.add_partitions, 1),
        "topic deleted": (1.5, "kafka", faults.delete_topic),
        "Kafka frozen": (2, "kafka", faults.freeze_kafka, seconds),
        "Kafka crashed": (1, "kafka", faults.crash, stage.servers.kafka, seconds / 4),
    }


def soak(count, deadlines):
    """A scenario that lasts until `count` faults are over and `deadlines` have been promised."""
    # Some deadlines are cancelled, and those do not count.
    wanted = deadlines * 1.02

    async def act(stage):
        chance, struck, busy = random.Random(stage.seed), Counter(), set()
        stage.patience = 180

        async def strike(name, victim, fault, arguments, log):
            print(f"{time.strftime('%T')} {name}: {getattr(victim, 'pid', victim)}", file=log)
            try:
                await fault(stage, *arguments)
                struck[name] += 1
            except Exception as error:  # another fault may have taken the server away
                if not (is_outage(error) or isinstance(error, KafkaError)):
                    raise
            finally:
                busy.remove(victim)

        with (stage.directory / "faults.log").open("w", buffering=1) as log:
            async with task_group() as tasks:
                while struck.total() < count or stage.load.added < wanted:
                    menu = _menu(stage, chance)
                    [name] = chance.choices(list(menu), [fault[0] for fault in menu.values()])
                    _, target, fault, *arguments = menu[name]
                    place, pause = chance.random(), chance.expovariate(1 / GAP)
                    is_server = target in {"postgres", "kafka", "users"}
                    victims = [target] if is_server else stage.each(target)
                    if free := [victim for victim in victims if victim not in busy]:
                        busy.add(victim := free[int(place * len(free))])
                        arguments = arguments if is_server else [victim, *arguments]
                        tasks.create_task(strike(name, victim, fault, arguments, log))
                        await asyncio.sleep(pause)
                    else:
                        await asyncio.sleep(0.1)
        tally = ", ".join(f"{name} {times}" for name, times in struck.most_common())
        stage.notes.append(f"{struck.total()} faults: {tally}")

    return Scenario(
        "soak",
        act,
        None,
        stage={"rate": wanted / (count * GAP), "proxied": True},
        prepare=bad_citizens.prepare,
    )
