"""Events that were refused, lost or never matched, and timers that wait for unread ones."""

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import dead_letters, event_waits, streams
from lapse_runtime.store.concerns.concern import Concern

# Fewer records than this may all be of other types, as on any shared topic.
UNMATCHED_RECORDS = 20


async def find(db: Database) -> list[Concern]:
    found = [
        Concern(
            state="waiting",
            name=f"action.{wait.action}",
            summary=f"has {_some(wait.timers, 'timer')} due, held for events that may cancel them",
            cause=str(wait),
            since=wait.since,
        )
        for wait in await event_waits.holding(db)
    ]
    found += (
        Concern(
            state="refused",
            name=each.definition,
            summary=f"has {_some(each.letters, 'dead letter')}, which `lapse dead-letters` lists",
            cause=each.last_detail,
            since=each.since,
        )
        for each in await dead_letters.counts(db)
    )
    for each in await streams.tallies(db):
        name = each.definition.removeprefix("subscription.")
        if each.lost:
            summary = f"lost up to {each.lost:,} records, which Kafka removed before they were read"
            cause = f"Cancels may have been missed. Check, then run `lapse acknowledge {name}`."
            found.append(
                Concern(
                    state="lost",
                    name=each.definition,
                    summary=summary,
                    cause=cause,
                    since=each.lost_at,
                )
            )
        if each.records >= UNMATCHED_RECORDS and not (each.matched or each.may_match_nothing):
            summary = f"has read {each.records:,} records, and matched none"
            cause = f"See `lapse try {name}`. If that is right, run `lapse acknowledge {name}`."
            found.append(
                Concern(state="unmatched", name=each.definition, summary=summary, cause=cause)
            )
    return found


def _some(count: int, noun: str) -> str:
    more = " or more" if count >= min(event_waits.MOST_COUNTED, dead_letters.MOST_COUNTED) else ""
    return f"{count:,}{more} {noun}{'' if count == 1 else 's'}"
