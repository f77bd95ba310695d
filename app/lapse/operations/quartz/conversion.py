"""Turning Quartz's triggers into schedules and timers, and its job classes into actions."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from lapse.operations.quartz import job_data
from lapse.operations.quartz.tables import Scheduler, Trigger
from lapse_schemas import limits, triggers
from lapse_schemas.definitions import Fields, Schedule
from lapse_schemas.errors import Invalid
from lapse_schemas.units import EPOCH, format_duration
from lapse_schemas.zones import parse_zone

_FIRING_STATES = ("WAITING", "ACQUIRED", "EXECUTING", "BLOCKED")
_FIXED_UNITS = {"SECOND": 1_000, "MINUTE": 60_000, "HOUR": 3_600_000}
_UTC_NAMES = ("GMT", "Etc/GMT", "GMT+00:00", "UCT", "Universal", "Zulu")
_DEFAULT_PRIORITY = 5
# How long an import may wait for its `apply`. A file that is applied later is taken to be for
# another database, which owes none of Quartz's firings.
_CUT_OVER = timedelta(days=1)
_NEVER = 221_845_392_000_000  # the year 9000, in milliseconds

# Quartz's misfire instructions. Their numbers depend on the kind of trigger.
_IGNORE_MISFIRES = -1
_SMART_POLICY = 0
_DO_NOTHING = 2
_RESCHEDULE_NEXT = (4, 5)


class Timer(NamedTuple):
    action: str
    key: str
    at: datetime
    payload: str  # JSON


class _LeftOut(Exception):
    """A trigger cannot be carried over. The message says why."""


class Conversion:
    """`left_out` and `notes` map a sentence to the triggers or classes that it is about.

    `zones` gives the Area/City name for each of Java's zone ids that Lapse refuses.
    """

    def __init__(self, scheduler: Scheduler, zones: Mapping[str, str]) -> None:
        self.actions: dict[str, Fields] = {}
        self.schedules: dict[str, Fields] = {}
        self.timers: dict[tuple[str, str], Timer] = {}
        self.left_out: dict[str, list[str]] = defaultdict(list)
        self.notes: dict[str, list[str]] = defaultdict(list)
        self._now = scheduler.read_at
        self._zones = dict.fromkeys(_UTC_NAMES, "UTC") | dict(zones)
        self._triggers_of_job = Counter(trigger.job for trigger in scheduler.triggers)

        classes = {trigger.job_class for trigger in scheduler.triggers}
        classes.update(scheduler.classes_without_triggers)
        self._action_of_class = {each: self._add_action(each) for each in sorted(classes)}
        for trigger in scheduler.triggers:
            try:
                self._add_trigger(trigger)
            except _LeftOut as reason:
                self.left_out[str(reason)].append(trigger.full_name)
        for name in scheduler.running_triggers:
            self.notes["Quartz has begun a run, which Lapse will not repeat or finish"].append(name)

    def _add_action(self, job_class: str) -> str:
        words = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "-", re.split(r"[.$]", job_class)[-1]).lower()
        name = _unused(_as_name(words.removesuffix("-job")), self.actions)
        self.actions[name] = {"remote": True, "description": job_class}
        return name

    def _add_trigger(self, trigger: Trigger) -> None:
        action = self._action_of_class[trigger.job_class]
        try:
            payload = job_data.read(trigger.job_data) | job_data.read(trigger.data)
            encoded = limits.encode_payload(payload)
        except ValueError as problem:
            raise _LeftOut(f"Its job data {problem}") from None
        is_one_off = trigger.kind == "SIMPLE" and trigger.repeats_left == 0
        if is_one_off:
            self._add_timer(trigger, action, encoded)
        else:
            self._add_schedule(trigger, action, payload)

        if trigger.is_nonconcurrent and self._triggers_of_job[trigger.job] > 1:
            self.actions[action]["concurrency"] = 1
            note = "It shares a job that must not run twice at once, so the action has"
            self._note(trigger, f"{note} `concurrency = 1`, which holds for the class's other jobs")
        if trigger.updates_data and not is_one_off:
            self._note(trigger, "Its job updates its data, but a payload is fixed: use a table")
        if trigger.priority != _DEFAULT_PRIORITY:
            self._note(trigger, "Its priority is dropped: each action has its own queue")

    def _add_timer(self, trigger: Trigger, action: str, payload: str) -> None:
        at = _instant(trigger.next_fire_time)
        if trigger.state not in _FIRING_STATES:
            raise _LeftOut(f"It fires once and is {trigger.state}, and a timer cannot be paused")
        if trigger.misfire in _RESCHEDULE_NEXT:
            if at < self._now - timedelta(minutes=1):  # Quartz's default misfire threshold
                raise _LeftOut("It has misfired, and its misfire instruction drops it")
            self._note(trigger, "Quartz would drop it if late; for that, set `too_late`")
        key = trigger.full_name
        if (action, key) in self.timers or not 0 < len(key.encode()) <= limits.KEY_BYTES:
            raise _LeftOut("Its group and name make a key that is taken, or is over 1,000 bytes")
        self.timers[action, key] = Timer(action, key, at, payload)

    def _add_schedule(self, trigger: Trigger, action: str, payload: Fields) -> None:
        # It starts at Quartz's next firing, so none is run again, and none is left out.
        starts_at = _instant(trigger.next_fire_time)
        fields = self._timing(trigger) | {"action": action, "starts_at": starts_at}
        if trigger.state in _FIRING_STATES:
            fields["catch_up_until"] = self._now.replace(microsecond=0) + _CUT_OVER
        if ends_at := _end(trigger):
            fields["ends_at"] = ends_at
        fields["missed"] = _missed(trigger)
        fields["overlap"] = "queue" if trigger.is_nonconcurrent else "allow"
        group = "" if trigger.group == "DEFAULT" else trigger.group[: limits.NAME_LENGTH]
        optional = {"group": group, "description": trigger.description, "payload": payload}
        fields |= {field: value for field, value in optional.items() if value}
        try:
            schedule = Schedule.parse(fields)
        except Invalid as error:
            problem = str(error).rstrip(".")
            raise _LeftOut(f"Lapse refuses its schedule: {problem}") from None
        since = starts_at if schedule.catch_up_until else self._now
        if triggers.first_slot(schedule, since, is_new=True) is None:
            raise _LeftOut("Its last firing is in the past")

        if trigger.state not in _FIRING_STATES:
            fields["enabled"] = False
            self._note(trigger, f"It is {trigger.state} in Quartz, so it is paused")
        if trigger.calendar:
            fields["enabled"] = False
            note = f"It is paused, since the calendar {trigger.calendar!r} is not carried over"
            self._note(trigger, f"{note}: give it a `calendar`, and enable it")
        self.schedules[_unused(_as_name(trigger.full_name), self.schedules)] = fields

    def _timing(self, trigger: Trigger) -> Fields:
        if trigger.kind == "CRON":
            return {"cron": trigger.cron, "dialect": "quartz", "zone": self._zone(trigger)}
        if trigger.kind == "SIMPLE":
            return _every(trigger.repeat_interval)
        if trigger.kind == "CAL_INT" and trigger.unit in _FIXED_UNITS:
            return _every(trigger.units * _FIXED_UNITS[trigger.unit])
        if trigger.kind == "CAL_INT":
            zone = self._zone(trigger)
            return {"cron": _interval_as_cron(trigger, zone), "dialect": "quartz", "zone": zone}
        if trigger.kind == "DAILY_I":
            raise _LeftOut("It is a daily time interval, whose zone is not stored: write a `cron`")
        raise _LeftOut("It is of a custom class")

    def _zone(self, trigger: Trigger) -> str:
        written = trigger.zone or ""  # Quartz then takes the JVM's default zone
        try:
            return parse_zone(self._zones.get(written, written)).key
        except ValueError:
            raise _LeftOut(
                f"Its zone {written!r} is not Area/City: add --zone '{written}=Area/City'"
            ) from None

    def _note(self, trigger: Trigger, sentence: str) -> None:
        self.notes[sentence].append(trigger.full_name)


def _every(millis: int) -> Fields:
    return {"every": format_duration(timedelta(milliseconds=millis))}


def _interval_as_cron(trigger: Trigger, zone: str) -> str:
    """A day, a week, a month or a year from one firing to the next, at one time of day."""
    start = _instant(trigger.start_time).astimezone(parse_zone(zone))
    weekday = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")[start.weekday()]
    days = {"DAY": "* * ?", "WEEK": f"? * {weekday}"}
    if start.day <= 28:  # from a later day, Quartz drifts to the end of the shortest month
        days |= {"MONTH": f"{start.day} * ?", "YEAR": f"{start.day} {start.month} ?"}
    if trigger.units != 1 or trigger.unit not in days:
        raise _LeftOut("No cron expression has its calendar interval")
    return f"{start.second} {start.minute} {start.hour} {days[trigger.unit]}"


def _end(trigger: Trigger) -> datetime | None:
    ends = []
    if trigger.end_time > 0:  # only a cron trigger fires at its end time
        ends.append(trigger.end_time - (trigger.kind != "CRON"))
    if trigger.repeats_left is not None:
        ends.append(trigger.next_fire_time + trigger.repeats_left * trigger.repeat_interval)
    return _instant(min(ends)) if ends and min(ends) < _NEVER else None


def _missed(trigger: Trigger) -> str:
    if trigger.misfire == _IGNORE_MISFIRES:
        return "all"
    if trigger.kind != "SIMPLE":
        return "skip" if trigger.misfire == _DO_NOTHING else "once"
    if trigger.misfire == _SMART_POLICY:
        return "skip" if trigger.repeats_left is None else "once"
    return "skip" if trigger.misfire in _RESCHEDULE_NEXT else "once"


def _instant(millis: int) -> datetime:
    if millis >= _NEVER:
        raise _LeftOut("It next fires after the year 9000")
    return EPOCH + timedelta(milliseconds=millis)


def _as_name(text: str) -> str:
    """Short enough to take a number after it."""
    return re.sub(r"[^\w.:-]+", "-", text).strip(".:-")[: limits.NAME_LENGTH - 10] or "job"


def _unused(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}-{number}"
    return candidate
