import base64
import json
import random
from datetime import datetime
from types import SimpleNamespace

import jmespath
import pytest

from lapse_producer.intake.parsers import CommandParser, SubscriptionParser
from lapse_producer.intake.refusal import Refused
from lapse_producer.intake.registry import Registry
from lapse_schemas.definitions import Commands, Subscription
from lapse_schemas.errors import Invalid
from lapse_schemas.expressions import compile_expression
from lapse_schemas.settings import Settings
from lapse_schemas.units import to_micros
from tests.events.outside import check_contract

AT = "2030-01-31T09:00:00Z"
MICROS = to_micros(datetime.fromisoformat(AT))
COMMAND = {"op": "set", "key": "17", "action": "a", "at": AT, "payload": {"n": [1, "é"]}}
DATA = {"order_id": 17, "pay_by": AT}
EVENT = {"type": "order.created", **DATA}
CLOUDEVENT = {"specversion": "1.0", "id": "e1", "source": "/shop", "type": "order.created"}
HEADERS = [(f"ce_{name}", text.encode()) for name, text in CLOUDEVENT.items()]
CHANGE = {"op": "c", "before": None, "after": DATA, "source": {"lsn": 5}, "ts_ms": 1}
ORDERS = {
    "topics": ["orders"],
    "action": "a",
    "key": "order_id",
    "at": "pay_by",
    "set_when": "type == 'order.created'",
    "cancel_when": "type == 'order.paid'",
}
NO_REGISTRY = Registry(Settings(database_url="postgresql://unused"))
COMMANDS = CommandParser(Commands(allow=["a"]), NO_REGISTRY)


def subscription(**fields):
    return SubscriptionParser(Subscription.parse(ORDERS | fields), NO_REGISTRY)


def parse(parser, value, headers=(), timestamp=1_000, key=None):
    value = value if isinstance(value, bytes | None) else json.dumps(value).encode()
    record = SimpleNamespace(
        topic="orders", key=key, value=value, headers=headers, timestamp=timestamp
    )
    return parser.parse(record, 1)


def test_one_subscription_reads_an_event_however_it_is_wrapped():
    parser = subscription()
    encoded = base64.b64encode(json.dumps(DATA).encode()).decode()
    bare = [
        parse(parser, EVENT),
        parse(parser, json.dumps(EVENT, indent=2).replace("\n", "\r\n").encode("utf-8-sig")),
        parse(parser, EVENT | {"order_id": 17.0, "source": "web"}, [("trace", b"\xff")]),
        parse(parser, {"schema": {}, "payload": EVENT}),
        parse(parser, json.dumps(EVENT)),
        parse(parser, {"schema": {"type": "string"}, "payload": json.dumps(EVENT)}),
        parse(parser, b"\0\0\0\0\x07" + json.dumps(EVENT).encode()),
    ]
    wrapped = [
        parse(parser, DATA, HEADERS),
        parse(parser, CLOUDEVENT | {"data": DATA}),
        parse(parser, CLOUDEVENT | {"data_base64": encoded}),
        parse(parser, CLOUDEVENT | {"data": json.dumps(DATA)}),
        parse(parser, json.dumps(CLOUDEVENT | {"data": DATA})),
        parse(parser, json.dumps(DATA), HEADERS),
    ]
    assert {(each.key, each.at) for each in bare + wrapped} == {("17", MICROS)}
    assert {each.id for each in bare} == {None}
    assert {each.id for each in wrapped} == {wrapped[0].id} != {None}


def test_a_payload_keeps_every_digit_and_expressions_still_compute():
    numbers = f"[19.90,0.{'1' * 30},{'9' * 30},1E+2,1e999]"
    event = json.dumps(EVENT | {"total": 0.5}).replace("0.5", numbers).encode()
    parser = subscription(payload="total", set_when="total[0] == `19.9` && sum(total[:2]) > `20`")
    assert parse(parser, event).payload == parse(parser, event, HEADERS).payload == numbers
    command = json.dumps(COMMAND | {"payload": 0.5}).replace("0.5", numbers).encode()
    wrapped = json.dumps(CLOUDEVENT | {"data": 0.5}).encode().replace(b"0.5", command)
    assert parse(COMMANDS, command).payload == parse(COMMANDS, wrapped).payload == numbers


def test_a_command_may_be_wrapped_as_an_event_may():
    text = json.dumps(COMMAND)
    for value in text, {"schema": {}, "payload": text}, CLOUDEVENT | {"data": text}:
        assert parse(COMMANDS, value).key == "17"


def test_broken_json_in_a_string_is_a_dead_letter():
    with pytest.raises(Refused, match="not JSON"):
        parse(subscription(), json.dumps(EVENT)[:-1])


@pytest.mark.parametrize(
    ("key", "expression"),
    [
        (b"17", "kafka.key"),
        (b'"17"', "kafka.key"),
        (b'{"schema": {}, "payload": "17"}', "kafka.key"),
        (b'{"schema": {}, "payload": {"id": 17}}', "kafka.key.id"),
        (b'\0\0\0\0\x07{"id": 17}', "kafka.key.id"),
        (b"\xff", "kafka.headers.order"),
    ],
)
def test_the_type_and_the_key_may_be_outside_the_value(key, expression):
    parser = subscription(
        key=expression,
        set_when="kafka.headers.type == 'created' && kafka.topic == 'orders'",
        cancel_when="kafka.headers.type == 'paid' || kafka.tombstone",
        payload="@",
    )
    created, paid = ([("order", b"17"), ("type", type)] for type in (b'"created"', b"paid"))
    found = parse(parser, {"pay_by": AT}, created, key=key)
    assert (found.key, found.at, json.loads(found.payload)) == ("17", MICROS, {"pay_by": AT})
    for value, headers in ({}, paid), (None, created):
        found = parse(parser, value, headers, key=key)
        assert (found.key, found.at) == ("17", None)
    assert parse(parser, {}, created[:1], key=key) is None


def test_a_subscription_may_run_or_skip_times_before_1980():
    parser = subscription(before_1980="run", unit="s")
    for written, micros in (0, 0), (-1, -(10**6)), ("1970-01-01T00:00:01Z", 10**6):
        assert parse(parser, EVENT | {"pay_by": written}).at == micros
    assert parse(parser, EVENT | {"pay_by": "0001-01-01T00:00:00Z"}).at < 0
    parser = subscription(before_1980="skip", unit="s")
    assert parse(parser, EVENT | {"pay_by": 0}) is None
    with pytest.raises(Refused):
        parse(parser, EVENT | {"pay_by": "soon"})


def test_attributes_that_the_data_hides_are_under_ce():
    parser = subscription(set_when="ce.type == 'order.created'", payload="data")
    data = DATA | {"type": "gift"}
    assert json.loads(parse(parser, data, HEADERS).payload) == data


def test_a_debezium_change_is_known_again_when_it_is_sent_later():
    parser = subscription(
        key="after.order_id || before.order_id",
        at="after.pay_by",
        set_when="op == 'c'",
        cancel_when="op == 'd'",
    )
    first = parse(parser, CHANGE)
    assert (first.key, first.at) == ("17", MICROS)
    assert parse(parser, {"schema": {}, "payload": CHANGE | {"ts_ms": 2}}).id == first.id
    assert parse(parser, CHANGE | {"source": {"lsn": 6}}).id != first.id
    deleted = parse(parser, CHANGE | {"op": "d", "before": DATA, "after": None})
    assert (deleted.key, deleted.at) == ("17", None)
    assert parse(parser, None) is parse(parser, {"schema": None, "payload": None}) is None


@pytest.mark.parametrize(
    ("written", "fields"),
    [
        ("2030-01-31t09:00:00z", {}),
        (" 2030-01-31 09:00:00.000000000+00:00 ", {}),
        ("2030-01-31T18:00:00+0900", {}),
        ("2030-01-31 18:00:00+09", {}),
        ("2030-01-31T18:00+09:00[Asia/Seoul]", {}),
        ("2030-01-31 18:00:00 +0900 KST", {}),
        ("2030/01/31 09:00:00 UTC", {}),
        ("2030-01-31T03:30:00,0-05:30", {}),
        ("2030-01-31T08:59:60Z", {}),
        ("20300131T090000Z", {}),
        ("2030-01-31 18:00", {"zone": "Asia/Seoul"}),
        (AT, {"zone": "Asia/Seoul", "unit": "s", "numbers": "local"}),
        (MICROS, {"zone": "Asia/Seoul", "unit": "us", "numbers": "utc"}),
        (MICROS + 9 * 3600 * 10**6, {"zone": "Asia/Seoul", "unit": "us", "numbers": "Local"}),
        ([2030, 1, 31, 18, 0], {"zone": "Asia/Seoul"}),
        ([2030, 1, 31, 18, 0, 0, 999], {"zone": "Asia/Seoul"}),
        (MICROS / 10**6, {"unit": "s"}),
        (str(MICROS // 1000), {"unit": "MS"}),
        (MICROS, {"unit": "us"}),
        (MICROS * 1000, {"unit": "ns"}),
    ],
)
def test_a_time_may_be_spelled_in_the_usual_ways(written, fields):
    assert parse(subscription(**fields), EVENT | {"pay_by": written}).at == MICROS


@pytest.mark.parametrize(
    ("written", "fields", "cause"),
    [
        ("2030-01-31T09:00:00", {}, "no offset"),
        ("2030-01-31", {"zone": "UTC"}, "not an RFC 3339 time"),
        ("01/02/2030 09:00Z", {}, "not an RFC 3339 time"),
        ("2030-01-31 09:00:00 CST", {"zone": "UTC"}, "not an RFC 3339 time"),
        ("2030-02-30T09:00:00Z", {}, "not an RFC 3339 time"),
        ("2030-03-10T02:30:00", {"zone": "America/New_York"}, "clock change"),
        ("2030-11-03T01:30:00", {"zone": "America/New_York"}, "clock change"),
        ("9999-12-31T23:59:59Z", {}, "9998"),
        ("0001-01-01T00:00:00Z", {}, "looks unset"),
        ("0001-01-01T00:00:00", {}, "looks unset"),
        ("1970-01-01T00:00:00Z", {}, "looks unset"),
        ([1970, 1, 1, 0, 0], {"zone": "UTC"}, "looks unset"),
        (0, {"unit": "s"}, "looks unset"),
        ("-1", {"unit": "ms"}, "looks unset"),
        ([2030, 1, 31, 18, 0], {}, "no offset"),
        ([2030, 1, 31], {"zone": "UTC"}, "not a time such as"),
        ([2030, 2, 30, 0, 0], {"zone": "UTC"}, "not a time such as"),
        (MICROS // 10**6, {}, "`unit`"),
        (MICROS // 10**6, {"unit": "ms"}, "check `unit`"),
        (MICROS // 10**3, {"unit": "s"}, "check `unit`"),
        (True, {"unit": "s"}, "not an RFC 3339 time"),
        (None, {}, "missing"),
    ],
)
def test_a_time_is_never_guessed(written, fields, cause):
    with pytest.raises(Refused, match=cause):
        parse(subscription(**fields), EVENT | {"pay_by": written})


@pytest.mark.parametrize(
    ("fields", "cure"),
    [
        ({"set_when": "type = 'paid'"}, "Compare with =="),
        ({"set_when": 'type == "paid"'}, "write 'paid'"),
        ({"set_when": "paid == false"}, "write `false`"),
        ({"set_when": "total > 5"}, "a number as `1`"),
        ({"key": "lower(id)"}, "no function lower"),
        ({"key": "to_string()"}, "takes 1"),
        ({"key": "(" * 1_000 + "id" + ")" * 900}, "not JMESPath"),
        ({"after": "15m"}, "Keep one"),
        ({"unit": "us", "zone": "Asia/Seoul"}, "numbers: is required"),
        ({"unit": "us", "numbers": "local"}, "needs `zone`"),
        ({"at": None}, "is required to set timers"),
    ],
)
def test_a_mistake_in_a_subscription_is_refused_with_its_cure(fields, cure):
    with pytest.raises(Invalid, match=cure):
        subscription(**fields)


def test_the_commands_contract_describes_what_is_taken():
    for command in COMMAND, {"op": "cancel", "key": 17, "action": "a", "version": 1}:
        check_contract("command", command)
        assert parse(COMMANDS, command).key == "17"
    with pytest.raises(Refused, match="version"):
        parse(COMMANDS, COMMAND | {"version": 2})


def random_json(rng, depth=3):
    if depth and rng.random() < 0.6:
        return {name: random_json(rng, depth - 1) for name in rng.sample("abc", rng.randrange(4))}
    return rng.choice([None, True, False, 0, 1, 0.0, "", "x", [], ["x"], [{"a": 1}]])


def random_expression(rng, depth=3):
    if not depth or rng.random() < 0.3:
        return ".".join(rng.choices("abc", k=rng.randint(1, 3)))
    forms = ["{} && {}", "{} || {}", "{} == 'x'", "({}).a", "{{a: {}, b: {}}}", "!({})", "[{}][0]"]
    return rng.choice(forms).format(*(random_expression(rng, depth - 1) for _ in range(2)))


def test_compiled_expressions_agree_with_the_library():
    rng = random.Random(1)
    for _ in range(500):
        text = random_expression(rng)
        evaluate = compile_expression(text)
        for event in (random_json(rng) for _ in range(20)):
            assert repr(evaluate(event)) == repr(jmespath.search(text, event)), (text, event)


ODD_VALUES = [None, True, -1, 1.5, 1e308, 10**400, "", "\0", "\ud800", "9" * 30, "é" * 600, [], {}]
ODD_BYTES = [b"\xff", b"\0", b"\\u0000", b"\\ud83d", b'"', b"1e999", b"9" * 5_000]
ODD_BYTES += [b"[" * 3_000, b"[" * 200_000]  # past Python's own recursion limit, and past its stack


def mutated(rng, value):
    if not isinstance(value, dict) or not value or rng.random() < 0.2:
        return rng.choice(ODD_VALUES)
    name = rng.choice(list(value))
    return value | {name: mutated(rng, value[name])}


def test_whatever_a_record_holds_it_is_storable_passed_over_or_refused():
    rng = random.Random(2)
    parsers = [
        COMMANDS,
        subscription(payload="@", unit="ms", id="order_id"),
        subscription(at=None, after="1s", key="after.order_id || ceil(order_id)", set_when=None),
        subscription(set_when="pay_by > `1` || contains(type, order_id)", zone="Asia/Seoul"),
        subscription(key="kafka.key", unit="s", zone="Asia/Seoul", numbers="local"),
    ]
    samples = [COMMAND, EVENT, CHANGE, {"schema": {}, "payload": CHANGE}]
    samples += [CLOUDEVENT | {"data": data, "data_base64": ""} for data in (COMMAND, DATA)]
    outcomes = set()
    for _ in range(10_000):
        sample = rng.choice(samples)
        value = json.dumps(mutated(rng, sample) if rng.random() < 0.7 else sample).encode()
        if rng.random() < 0.4:
            cut = rng.randrange(len(value))
            value = value[:cut] + rng.choice(ODD_BYTES) + value[cut + rng.randrange(3) :]
        headers = rng.choice([(), (), HEADERS, [*HEADERS, ("ce_id", b"\xff"), ("ce_x", None)]])
        for parser in parsers:
            try:
                instruction = parse(parser, value, headers, key=rng.choice([value, *ODD_BYTES]))
            except Refused as refused:
                outcomes.add(refused.reason)
                assert len(str(refused).encode()) < 2_000
                continue
            outcomes.add(instruction and "taken")
            if instruction:
                assert 0 < len(instruction.key.encode()) <= 1_000
                assert "\0" not in instruction.key
                assert "\\u0000" not in (instruction.payload or "").replace("\\\\", "")
                assert abs(instruction.at or 0) < 2**63
    reasons = {"unreadable", "invalid", "too_large", "too_deep", "forbidden"}
    assert outcomes == {"taken", None, *reasons}
