"""Who does which work, with what settings."""

from functools import partial

from bench.contender import Contender
from bench.peers.by_hand import ByHand
from bench.peers.graphile import Graphile
from bench.peers.jvm import DbScheduler, Quartz
from bench.peers.pgqueuer import PgQueuer
from bench.works import LATENESS, ONE_DEADLINE, OVERDUE, TIMERS_EMPTY, TIMERS_UPDATE, Work

bare_update = partial(ByHand, name="bare-update", label="One bare UPDATE", method="bare_update")
save_each = partial(ByHand, name="save-each", label="Select, then save each", method="save_each")
poller = partial(ByHand, name="poller", label="SKIP LOCKED poller", method="poll")
graphile = partial(Graphile, name="graphile", label="Graphile Worker")
pgqueuer = partial(PgQueuer, name="pgqueuer", label="PgQueuer")
db_scheduler = partial(DbScheduler, name="db-scheduler", label="db-scheduler")
quartz = partial(Quartz, name="quartz", label="Quartz")

EXPIRING_BY_HAND = [
    bare_update(rows=1_000_000, lead=4),
    poller(rows=1_000_000, lead=4, processes=2),
    save_each(rows=50_000, lead=1.5),
]

LINEUP: dict[Work, list[Contender]] = {
    ONE_DEADLINE: [*EXPIRING_BY_HAND],
    OVERDUE: [*EXPIRING_BY_HAND],
    TIMERS_EMPTY: [
        graphile(rows=200_000, lead=6),
        pgqueuer(rows=100_000, lead=4),
        db_scheduler(rows=40_000),
        quartz(rows=2_000),
    ],
    TIMERS_UPDATE: [
        graphile(rows=50_000),
        pgqueuer(rows=30_000),
        db_scheduler(rows=25_000),
        quartz(rows=2_000),
    ],
    LATENESS: [
        poller(rows=10_000, lead=1),
        graphile(rows=10_000, lead=2),
        graphile(
            name="graphile-default",
            label="Graphile Worker, default poll",
            rows=10_000,
            lead=2,
            poll_ms=2000,
        ),
        pgqueuer(rows=10_000),
        db_scheduler(rows=10_000),
        quartz(rows=5_000),
    ],
}
