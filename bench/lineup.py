"""Who does which work. A peer has the best settings that were found for it on two cores."""

from functools import partial

from bench.contender import Contender
from bench.ours.contenders import Draining, Expiring, Timers
from bench.peers.by_hand import BareLoop, ByHand
from bench.peers.graphile import Graphile
from bench.peers.jvm import DbScheduler, Quartz
from bench.peers.orms import OrmJobs, Procrastinate
from bench.peers.pgqueuer import PgQueuer
from bench.peers.river import River
from bench.peers.starter import Starter
from bench.works import (
    JAVA_UPDATE,
    LATENESS,
    ONE_DEADLINE,
    ORM_UPDATES,
    OVERDUE,
    TIMERS_EMPTY,
    TIMERS_UPDATE,
    Work,
)

bare_update = partial(ByHand, name="bare-update", label="One bare UPDATE", method="bare_update")
save_each = partial(ByHand, name="save-each", label="Select, then save each", method="save_each")
poller = partial(ByHand, name="poller", label="SKIP LOCKED poller", method="poll")
graphile = partial(Graphile, name="graphile", label="Graphile Worker")
pgqueuer = partial(PgQueuer, name="pgqueuer", label="PgQueuer")
river = partial(River, name="river", label="River")
db_scheduler = partial(DbScheduler, name="db-scheduler", label="db-scheduler")
quartz = partial(Quartz, name="quartz", label="Quartz")

EXPIRING_BY_HAND = [
    bare_update(rows=1_000_000, lead=2.2),
    poller(rows=1_000_000, lead=2.2, processes=2),
    save_each(rows=50_000, lead=0.8),
]

LINEUP: dict[Work, list[Contender]] = {
    ONE_DEADLINE: [
        Expiring(name="lapse", label="Lapse", rows=1_000_000, lead=8, workers=1),
        *EXPIRING_BY_HAND,
    ],
    OVERDUE: [
        Draining(name="lapse", label="Lapse", rows=1_000_000, lead=7, workers=1),
        *EXPIRING_BY_HAND,
    ],
    TIMERS_EMPTY: [
        Timers(name="lapse", label="Lapse", action="empty", rows=500_000, lead=11),
        graphile(rows=300_000, lead=3.8),
        river(rows=120_000, lead=6, connections=1),
        pgqueuer(rows=120_000, lead=2.3, processes=2),
        db_scheduler(rows=60_000),
        quartz(rows=2_500),
    ],
    TIMERS_UPDATE: [
        Timers(name="lapse", label="Lapse, handler", action="each", rows=60_000, lead=6),
        Timers(
            name="lapse-reading",
            label="Lapse, handler that reads",
            action="reading",
            rows=60_000,
            lead=6,
        ),
        Timers(name="lapse-sql", label="Lapse, sql action", action="sql", rows=200_000, lead=7),
        Timers(
            name="lapse-batch", label="Lapse, batch handler", action="batch", rows=300_000, lead=9
        ),
        BareLoop(
            name="bare-loop",
            label="Bare asyncpg loop",
            method="bare_loop",
            rows=100_000,
            processes=2,
        ),
        graphile(rows=50_000, concurrency=64, local_queue=1000),
        river(rows=30_000, lead=2.5),
        pgqueuer(rows=32_000, processes=2),
        db_scheduler(rows=30_000),
        quartz(rows=2_500),
    ],
    # All have as many rows, so that the JVM's warm-up weighs the same for each.
    JAVA_UPDATE: [
        Starter(
            name="lapse-spring-shared",
            label="Starter, shared transactions",
            shares_transactions=True,
            rows=100_000,
            lead=14,
        ),
        Starter(
            name="lapse-spring",
            label="Starter, a transaction each",
            shares_transactions=False,
            rows=100_000,
            lead=14,
        ),
        db_scheduler(rows=100_000, lead=6),
    ],
    **{
        work: [
            OrmJobs(name="lapse", label="Lapse", orm=orm, rows=1_500, lead=10),
            Procrastinate(name="procrastinate", label="Procrastinate", orm=orm, rows=1_500, lead=5),
        ]
        for orm, work in ORM_UPDATES.items()
    },
    LATENESS: [
        Expiring(name="lapse", label="Lapse, expiry", rows=10_000, lead=5),
        Timers(name="lapse-timers", label="Lapse, timers", action="each", rows=10_000, lead=5),
        poller(rows=10_000, lead=0.8, label="SKIP LOCKED poller, 20 ms"),
        graphile(rows=10_000, poll_ms=1, label="Graphile Worker, 1 ms poll"),
        graphile(
            rows=10_000, poll_ms=2000, label="Graphile Worker, default poll", name="graphile-2s"
        ),
        pgqueuer(rows=10_000, processes=2, batch=10),
        db_scheduler(rows=10_000, poll_ms=1, label="db-scheduler, 1 ms poll"),
        quartz(rows=5_000),  # it cannot keep up, so it is later the longer it runs
    ],
}
