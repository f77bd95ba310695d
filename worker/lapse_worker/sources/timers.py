"""Claiming the timers of one action, schedules' firings among them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import schedule_runs, timers
from lapse_runtime.store.claims import Attempt, Claim
from lapse_runtime.store.schedules import stored_schedule
from lapse_schemas import payloads
from lapse_schemas.definitions import Action
from lapse_schemas.hints import Key
from lapse_schemas.units import format_duration, from_micros, to_micros
from lapse_worker.sources import Claimed, Moved, Source
from lapse_worker.sources.overlap import MOST_FOLLOWERS, LastRun, Turn, Waiting, take_turn

# A lone run's time includes these. On a distant server they would make every schedule look slow.
ROUND_TRIPS_OF_A_RUN = 4


class TimerSource(Source):
    applies_ahead = True

    def __init__(self, node: Node, action: str, policy: Action, *, has_followers: bool) -> None:
        """With `has_followers`, a schedule that is behind may run several slots in one claim."""
        self._most_followers = MOST_FOLLOWERS if has_followers else 0
        self._node = node
        self._action = action
        self._too_late = policy.too_late

    async def claim(self, session: Session, keys: list[Key]) -> Claimed:
        claimed = Claimed(await timers.lock(session, self._action, keys, of_schedules=False))
        if len(claimed.claims) < len(keys):
            await self._claim_slots(session, keys, claimed)
        claimed.locked = len(claimed.claims) + len(claimed.passed_over)
        if large := [claim for claim in claimed.claims if not claim.payload]:
            claimed.add_large_payloads(large, await timers.read_large_payloads(session, large))
        if decimals := self._node.catalog.decimals:
            for claim in claimed.claims:
                if claim.origin == "expiry":
                    claim.decimals = decimals.get(claim.source, ())
        if self._too_late:
            now = self._node.clock.micros()
            limit = from_micros(now) - self._too_late
            reason = f"It was later than `too_late`, {format_duration(self._too_late)}."
            claimed.passed_over += [
                Attempt(claim, "missed", now, now, reason)
                for claim in claimed.claims
                if claim.due_at < limit
            ]
            claimed.claims = [claim for claim in claimed.claims if claim.due_at >= limit]
            claimed.followers = [claim for claim in claimed.followers if claim.due_at >= limit]
        if claimed.passed_over:
            await timers.delete(session, [each.claim for each in claimed.passed_over])
        return claimed

    async def _claim_slots(self, session: Session, keys: list[Key], claimed: Claimed) -> None:
        """A hint stands for its schedule: all that is due there is weighed, earliest first."""
        hinted = {}
        for name, fields, plan, next_at, now in await schedule_runs.hinted(session, keys):
            schedule = stored_schedule(fields) if fields else None
            # While the planner is still catching up, we cannot know which slot was missed last.
            if not (schedule and next_at and next_at < now - schedule.grace):
                hinted[name] = schedule, plan
        if not hinted:
            return
        exclusive = [name for name, (s, _) in hinted.items() if s and s.on_overlap != "allow"]
        overhead = timedelta(seconds=ROUND_TRIPS_OF_A_RUN * self._node.db.round_trip)
        last_runs = {
            name: LastRun(*last)._replace(overhead=overhead)
            for name, *last in await schedule_runs.lock_last_runs(session, exclusive)
        }
        claimed.exclusive = set(last_runs)
        ours = list(hinted.keys() - exclusive | last_runs.keys())
        due = defaultdict(list)
        for name, *waiting in await schedule_runs.due_slots(session, self._action, ours, now):
            due[name].append(Waiting(*waiting))

        whole, wanted, queued = Turn(), set(keys), []
        for name, waiting in due.items():
            last = last_runs.get(name, LastRun())
            turn = take_turn(*hinted[name], waiting, last, now)
            whole.run += [each for each in turn.run if name in last_runs or each in wanted]
            whole.followers += turn.followers[: self._most_followers - len(whole.followers)]
            whole.passed_over |= turn.passed_over
            if last.was_slow:
                claimed.known_slow.update(turn.run)
            if turn.queued != last.queued:
                queued.append((name, turn.queued))
        await schedule_runs.note_queued(session, queued)

        ids = [*whole.run, *whole.passed_over, *whole.followers]
        taken = await timers.lock(session, self._action, ids, of_schedules=True)
        followers = {}
        for claim in sorted(taken, key=lambda claim: claim.due_at):
            if schedule := hinted[claim.source][0]:
                claim.payload = payloads.encode(schedule.payload).decode()
            if verdict := whole.passed_over.get(int(claim.row)):
                moment = to_micros(now)
                claimed.passed_over.append(Attempt(claim, verdict[0], moment, moment, verdict[1]))
            elif claim.row in whole.followers:
                followers[claim.row] = claim
            else:
                claimed.claims.append(claim)
        if len(taken) == len(ids):  # or else one might pass a slot that somebody else has locked
            claimed.followers = [followers[each] for each in whole.followers]

    async def apply(self, session: Session, claims: Sequence[Claim]) -> None:
        if await timers.delete(session, claims) < len(claims):
            raise Moved

    async def settle(
        self, session: Session, claimed: Claimed, attempts: Sequence[Attempt]
    ) -> list[Attempt]:
        """A timer that was not done is still there, unless a neighbour has cancelled it."""
        attempts = [
            each
            for each in attempts
            if each.outcome == "done" or await timers.delete(session, [each.claim])
        ]
        runs = defaultdict(list)
        for each in attempts if claimed.exclusive else ():
            if claimed.is_exclusive(each.claim):
                runs[each.claim.source].append(each)
        await schedule_runs.note_runs(session, list(map(_last_run, runs.values())))
        ended = [*claimed.passed_over, *attempts]
        await timers.settle(session, self._node.name, self._action, ended)
        return ended

    async def probe(self, session: Session) -> None:
        await timers.lock(session, self._action, [], of_schedules=False)

    async def lease(self, session: Session, claimed: Claimed) -> None:
        """Take timers to run outside this transaction, and note their schedules as running."""
        await self.apply(session, claimed.claims)
        now = self._node.clock.now()
        runs = [
            (claim.source, now, None, claim.row)
            for claim in (claimed.claims if claimed.exclusive else ())
            if claimed.is_exclusive(claim)
        ]
        await schedule_runs.note_runs(session, runs)

    async def next_in_line(self, attempts: Sequence[Attempt]) -> list[tuple[int, int]]:
        """The id and time of firings that waited for these runs, and need not wait for a scan."""
        ended = {each.claim.source for each in attempts if each.claim.origin == "schedule"}
        rows = await schedule_runs.next_in_line(self._node.db, self._action, list(ended))
        return [(timer, to_micros(run_at)) for timer, run_at in rows]


def _last_run(runs: Sequence[Attempt]) -> tuple[object, ...]:
    """Runs in one transaction may share their times, so the last is given their mean length."""
    ended = runs[-1].ended
    started = ended - (ended - runs[0].started) // len(runs)
    return runs[0].claim.source, from_micros(started), from_micros(ended), None
