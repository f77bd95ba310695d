"""The two loads that scenarios are made of: rows that expire, and timers that leave a trace."""

import asyncio
from dataclasses import dataclass
from datetime import datetime, timedelta

from bench.children import RunFailed
from bench.width.figures import Figure
from bench.width.stage import Stage, expect
from bench.works import LATENESS

LEAD = 2  # seconds from loading a stream of deadlines to its first
MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Rows:
    """A table, and the expiry of the same name. Each row is made from a number, `i`."""

    name: str
    columns: str = "id bigint"
    values: str = "i"
    key: str = "id"
    effect: str = f'set = "{LATENESS.effect}"'

    def definition(self, *, enabled: bool = True, offset: str = "0s") -> str:
        return f"""
            [expiry.{self.name}]
            table = "{self.name}"
            deadline = "expires_at"
            offset = "{offset}"
            where = "NOT is_used"
            backlog = "run"
            enabled = {str(enabled).lower()}
            {self.effect}
            """

    async def create(self, stage: Stage) -> None:
        await stage.execute(f"""
            CREATE TABLE {self.name} (
                expires_at timestamptz NOT NULL, {self.columns}, used_at timestamptz,
                n integer NOT NULL DEFAULT 0, is_used boolean NOT NULL DEFAULT false,
                PRIMARY KEY ({self.key}));
            CREATE INDEX ON {self.name} (expires_at, {self.key}) WHERE NOT is_used""")

    async def add(self, stage: Stage, numbers: range, first: datetime, spacing: timedelta) -> None:
        due = f"$1::timestamptz + (i - {numbers.start}) * $2::interval"
        await stage.load(
            f"INSERT INTO {self.name} SELECT {due}, {self.values}", numbers, first, spacing
        )

    async def create_overdue(self, stage: Stage, rows: int) -> None:
        await self.create(stage)
        await self.add(stage, range(rows), await stage.soon(-3600), MICROSECOND)

    async def wait(self, stage: Stage, until: datetime) -> None:
        await stage.until(
            f"SELECT NOT EXISTS (SELECT FROM {self.name} WHERE NOT is_used AND expires_at <= $1)",
            until,
        )

    async def check(self, stage: Stage, rows: int) -> None:
        done = await stage.value(f"SELECT count(*) FROM {self.name} WHERE n = 1")
        expect(done, rows, f"done once in {self.name}")

    @property
    def trace(self) -> str:
        return f"SELECT expires_at, used_at, n FROM {self.name}"


class Timers:
    """Timers of the action `note`, which adds a row to `noted` each time it runs."""

    name = "note"
    trace = "SELECT min(due_at), min(at), count(*) FROM noted GROUP BY key"

    async def create(self, stage: Stage) -> None:
        await stage.execute("""
            CREATE TABLE noted (
                key text COLLATE "C", due_at timestamptz, at timestamptz DEFAULT clock_timestamp()
            )""")
        await stage.apply('action.note.sql = "INSERT INTO noted VALUES (:key, :due_at)"')

    async def add(self, stage: Stage, numbers: range, first: datetime, spacing: timedelta) -> None:
        due = f"$1::timestamptz + (i - {numbers.start}) * $2::interval"
        await stage.load(
            f"""INSERT INTO lapse.timer (keyed, action, key, run_at, due_at)
                SELECT true, 'note', lpad(i::text, 10, '0'), {due}, {due}""",
            *(numbers, first, spacing),
        )

    async def wait(self, stage: Stage, until: datetime) -> None:
        await stage.until(
            "SELECT coalesce(min(run_at) > $1, true) FROM lapse.timer WHERE action = 'note'", until
        )

    async def check(self, stage: Stage, rows: int) -> None:
        [(runs, keys)] = await stage.fetch("SELECT count(*), count(DISTINCT key) FROM noted")
        expect(keys, rows, "run")
        expect(runs, rows, "the runs")


Load = Rows | Timers


async def warm_up(stage: Stage, load: Load) -> None:
    """Have the first connections and statements made, which no later deadline pays for."""
    first, numbers = await stage.soon(0.3), range(-1_000_000, -999_500)
    await load.add(stage, numbers, first, timedelta(milliseconds=1))
    await load.wait(stage, first + timedelta(seconds=0.5))


async def stream(
    stage: Stage, load: Load, what: str, *, per_second: int, seconds: float, first_number: int
) -> list[Figure]:
    """The lateness of evenly spaced deadlines."""
    rows, spacing = round(per_second * stage.lasting(seconds)), timedelta(seconds=1) / per_second
    first = await stage.soon(LEAD + rows / 100_000)
    await load.add(stage, range(first_number, first_number + rows), first, spacing)
    if (spare := (first - await stage.soon(0)).total_seconds()) < 0:
        raise RunFailed(f"{what}: the deadlines began while they were being loaded")
    await asyncio.sleep(spare + (spacing * rows).total_seconds())
    await load.wait(stage, last := first + spacing * rows)
    return await lateness(stage, load.trace, what, rows, first, last)


async def lateness(
    stage: Stage, trace: str, what: str, rows: int, first: datetime, last: datetime
) -> list[Figure]:
    """`trace` gives each deadline, when it was done and how often. `rows` must be right."""
    [(right, percentiles)] = await stage.fetch(
        f"""
        SELECT count(*) FILTER (WHERE times = 1 AND done_at >= due_at),
               percentile_disc(ARRAY[0.5, 0.99])
                   WITHIN GROUP (ORDER BY 1000 * date_part('epoch', done_at - due_at))
        FROM ({trace}) trace (due_at, done_at, times) WHERE due_at BETWEEN $1 AND $2""",
        first,
        last,
    )
    expect(right, rows, f"done once and not early ({what})")
    return [
        Figure(f"{what}: {name} lateness", value, "ms")
        for name, value in zip(("p50", "p99"), percentiles, strict=True)
    ]
