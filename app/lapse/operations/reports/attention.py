"""What needs a person's attention, for `lapse status` and the overview alike."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from lapse.operations.reports.status import COUNTED_LIVE, LOCKED, SourceStatus, Status
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import health
from lapse_runtime.store.concerns import Concern
from lapse_schemas.units import format_duration

LATE_AFTER = timedelta(seconds=5)
MOST_OF_A_STATE = 50  # the rest are summed up in one line


class Attention(Concern):
    subject: str | None = None  # the name with its kind, such as expiry.coupons
    parked: health.ParkedGroup | None = None


def is_late(source: SourceStatus, now: datetime) -> bool:
    oldest = source.oldest_overdue
    return bool(oldest and not source.paused and oldest < now - LATE_AFTER)


async def concerns(db: Database, report: Status) -> list[Attention]:
    """The gravest first."""
    of_sources = list(_of_sources(report))
    stalled = [
        _about(
            f"schedule.{each.schedule}",
            "stalled",
            "should have fired, and has not",
            since=each.due_at,
        )
        for each in await health.stalled_schedules(db, LATE_AFTER)
    ]
    parked = [
        _about(
            *(str(group.ref), "parked", f"has {group.count:,} parked, with no retries left"),
            cause=group.error,
            since=group.parked_at,
            parked=group,
        )
        for group in await health.parked_groups(db)
    ]
    retrying = [
        _about(
            *(each.subject, "retrying", f"has {_counted(each.count)} waiting for another attempt"),
            cause=each.error,
            since=each.failed_at,
        )
        for each in await health.retrying(db)
    ]
    return [
        *(Attention(state="down", name=None, summary=problem) for problem in report.problems),
        *(each for each in of_sources if each.state != "late"),
        *(Attention(**dict(each), subject=each.name) for each in report.concerns),
        *_bounded(stalled),
        *(each for each in of_sources if each.state == "late"),
        *_bounded(parked),
        *_bounded(retrying),
    ]


def _of_sources(report: Status) -> Iterator[Attention]:
    sources = {f"expiry.{each.name}": each for each in report.expiries}
    sources |= {f"action.{each.name}": each for each in report.actions}
    for subject, source in sources.items():
        since = source.oldest_overdue
        if source.paused and source.overdue:
            summary = f"is paused, with a backlog of {_counted(source.overdue)}"
            yield _about(subject, "paused", summary, since=since)
        if source.problem:
            yield _about(subject, "broken", "cannot run", cause=source.problem)
        elif source.is_locked and not source.paused:
            yield _about(subject, "waiting", "is waiting", cause=LOCKED)
        elif is_late(source, report.now):
            summary = f"has work overdue by more than {format_duration(LATE_AFTER)}"
            cause = None if report.problems else "It is behind a backlog, a lock or its own limits."
            yield _about(subject, "late", summary, cause=cause, since=since)


def _about(subject: str, state: str, summary: str, **more: object) -> Attention:
    name = subject.partition(".")[2]
    return Attention.model_validate(
        {"subject": subject, "name": name, "state": state, "summary": summary, **more}
    )


def _counted(count: int) -> str:
    return f"{count:,}" + " or more" * (count == COUNTED_LIVE)


def _bounded(found: list[Attention]) -> list[Attention]:
    if not (others := found[MOST_OF_A_STATE:]):
        return found
    state = others[0].state
    rest = Attention(state=state, name=None, summary=f"{len(others):,} more are {state}.")
    return [*found[:MOST_OF_A_STATE], rest]
