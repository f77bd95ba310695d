"""The two loads that scenarios are made of: rows that expire, and timers that leave a trace."""

import asyncio
from dataclasses import dataclass
from datetime import datetime, timedelta

from bench.children import RunFailed
from bench.width.figures import Figure
from bench.width.stage import Stage, expect
from bench.works import LATENESS

LEAD = 2  # seconds from loading a stream of deadlines to its first
WARM_UP = 500  # deadlines
MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Rows:
    """A table, and the expiry of the same name. Each row is made from a number, `i`."""

    name: str
    columns: str = "id bigint"
    values: str = "i"
    key: str = "id"
    effect: str = f'set = "{LATENESS.effect}"'
    deadline: str = "expires_at"  # an expression must give that column's value

    def definition(self, *, enabled: bool = True, offset: str = "0s") -> str:
        return f"""
            [expiry.{self.name}]
            table = "{self.name}"
            deadline = "{self.deadline}"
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


@dataclass(frozen=True)
class Timers:
    """Timers of the action `name`, which adds a row to `table` each time it runs."""

    name: str = "note"
    table: str = "noted"
    is_remote: bool = False  # then whoever claims them adds the rows

    async def create(self, stage: Stage) -> None:
        await stage.execute(f"""
            CREATE TABLE {self.table} (
                key text COLLATE "C", due_at timestamptz, at timestamptz DEFAULT clock_timestamp()
            )""")
        sql = f'sql = "INSERT INTO {self.table} VALUES (:key, :due_at)"'
        await stage.apply(f"action.{self.name}.{'remote = true' if self.is_remote else sql}")

    async def add(self, stage: Stage, numbers: range, first: datetime, spacing: timedelta) -> None:
        due = f"$1::timestamptz + (i - {numbers.start}) * $2::interval"
        await stage.load(
            f"""INSERT INTO lapse.timer (keyed, action, key, run_at, due_at)
                SELECT true, '{self.name}', lpad(i::text, 10, '0'), {due}, {due}""",
            *(numbers, first, spacing),
        )

    async def wait(self, stage: Stage, until: datetime) -> None:
        await stage.until(
            f"""SELECT coalesce(min(run_at) > $1, true)
                   AND NOT EXISTS (SELECT FROM lapse.lease WHERE action = '{self.name}')
                FROM lapse.timer WHERE action = '{self.name}' """,
            until,
        )

    async def check(self, stage: Stage, rows: int) -> None:
        [(runs, keys)] = await stage.fetch(
            f"SELECT count(*), count(DISTINCT key) FROM {self.table}"
        )
        expect(keys, rows, "run")
        expect(runs, rows, "the runs")

    @property
    def trace(self) -> str:
        return f"SELECT min(due_at), min(at), count(*) FROM {self.table} GROUP BY key"


Load = Rows | Timers


async def warm_up(stage: Stage, load: Load) -> None:
    """Have the first connections and statements made, which no later deadline pays for."""
    first, numbers = await stage.soon(0.3), range(-1_000_000, -1_000_000 + WARM_UP)
    await load.add(stage, numbers, first, timedelta(milliseconds=1))
    await load.wait(stage, first + timedelta(seconds=0.5))


async def backlog_and_trickle(stage: Stage, load: Load, what: str, full_size: int) -> list[Figure]:
    """The rate of a backlog that fell due during a short pause, and then a trickle's lateness."""
    rows = stage.sized(full_size)
    await warm_up(stage, load)
    await stage.pause(load.name)
    await load.add(stage, range(rows), since := await stage.soon(0), MICROSECOND)
    await stage.settle()
    await stage.resume(load.name)
    seconds = await stage.worked_off([load.name], rows, since)
    await load.check(stage, WARM_UP + rows)
    await stage.settle()
    trickle = await stream(
        stage, load, f"{what}, 47 a second", per_second=47, seconds=4, first_number=rows
    )
    return [Figure(f"{what}, a backlog of {rows:,}", rows / seconds, "a second"), *trickle]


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
