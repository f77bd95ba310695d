"""Compares the application's book with the effects. Nothing here asks Lapse what it did."""

from dataclasses import dataclass, field

# An outside effect may repeat only if a crash or a stall cut its attempt short: under the same
# firing id, and as another attempt, where the effect tells us its attempt.
_DEADLINES = """
WITH each_effect AS (
    SELECT key, due_at, at, attempt, lag(at) OVER same IS NOT NULL AS is_repeat,
           is_outside AND firing_id = lag(firing_id) OVER same
               AND (attempt IS DISTINCT FROM lag(attempt) OVER same OR attempt IS NULL)
               AND lag(at) OVER same <@ ANY ($1::tstzrange[]) AS is_allowed
    FROM effect WINDOW same AS (PARTITION BY key, due_at ORDER BY at)
), fired AS (
    SELECT key, due_at, min(at) AS at, count(*) AS times,
           count(*) FILTER (WHERE is_repeat AND is_allowed) AS repeats
    FROM each_effect GROUP BY key, due_at
)
SELECT coalesce(kind, 'unasked') AS kind, key, due_at, told_at, coalesce(fate, 'never') AS fate,
       at, coalesce(times, 0) AS times, coalesce(repeats, 0) AS repeats
FROM promise FULL JOIN fired USING (key, due_at)
UNION ALL
SELECT 'coupon', id::text, expires_at, told_at, CASE WHEN is_redeemed THEN 'never' ELSE 'once' END,
       done_at, n, 0
FROM coupon
"""

BREACHES = {
    "lost": "fate = 'once' AND times = 0",
    "doubled": "times - repeats > 1",
    "early": "at < due_at",
    "stale": "fate = 'never' AND times > 0",  # after an accepted cancel or move
}


@dataclass
class Verdict:
    deadlines: int = 0
    repeats: int = 0  # of outside effects, as the promise allows
    breaches: dict[str, int] = field(default_factory=lambda: dict.fromkeys(BREACHES, 0))
    examples: list[str] = field(default_factory=list)
    worst_lateness: dict[str, float] = field(default_factory=dict)  # by kind, in seconds
    usual_lateness: list[float] | None = None  # the median and the 99th percentile


async def check(sql, abrupt_times=()):
    """`abrupt_times` are the spans in which an attempt may have been cut short."""
    counts = ", ".join(
        f"count(*) FILTER (WHERE {test}) AS {name}, min(key) FILTER (WHERE {test}) AS {name}_key"
        for name, test in BREACHES.items()
    )
    rows = await sql.fetch(
        f"""
        SELECT kind, count(*) FILTER (WHERE fate = 'once') AS deadlines, {counts},
               sum(repeats)::integer AS repeats,
               date_part('epoch', max(at - due_at) FILTER (WHERE told_at <= due_at)) AS lateness
        FROM ({_DEADLINES}) deadline GROUP BY kind""",
        list(abrupt_times),
    )
    verdict = Verdict()
    for row in rows:
        verdict.deadlines += row["deadlines"]
        verdict.repeats += row["repeats"]
        verdict.worst_lateness[row["kind"]] = row["lateness"] or 0
        for name in filter(row.get, BREACHES):
            verdict.breaches[name] += row[name]
            example = f"{row[name]:,} {row['kind']} {name}, such as {row[f'{name}_key']}"
            verdict.examples.append(example)
    verdict.usual_lateness = await sql.fetchval(
        f"""
        SELECT percentile_disc('{{0.5, 0.99}}'::float8[])
               WITHIN GROUP (ORDER BY date_part('epoch', at - due_at))
        FROM ({_DEADLINES}) deadline WHERE told_at <= due_at""",
        list(abrupt_times),
    )
    return verdict


async def is_waiting(sql):
    """Whether any promise has yet to be kept."""
    return await sql.fetchval("""
        SELECT EXISTS (SELECT FROM coupon WHERE NOT is_used) OR EXISTS (
            SELECT key, due_at FROM promise WHERE fate = 'once'
            EXCEPT SELECT key, due_at FROM effect)""")
