"""Reading a definitions file: as people save it, past its limits, and mangled at random."""

import random

import pytest

from lapse_schemas import limits, payloads
from lapse_schemas.definitions import MODELS
from lapse_schemas.definitions.file import read_definitions
from lapse_schemas.errors import Invalid

FILE = '''
[expiry.coupons]
table = "user_coupon"
deadline = "expires_at"
offset = "24h"
zone = "Asia/Seoul"
where = """NOT is_used
  AND code <> '쿠폰'"""
set = "is_used = true"
action = "report"
columns = ["user_id"]
backlog = "run"
rate = "20000/s"
too_late = "6h"
retries = 3

[schedule.daily]
cron = "0 0 12 * * ?"
action = "report"
payload = { team = "growth" }

[action.report]
sql = "INSERT INTO report VALUES (:due_at)"

[action.notify]
webhook = "https://example.com/hook"
headers = { Authorization = "${TOKEN}" }
'''


def stored(content):
    file = read_definitions(content)
    assert file.mistakes == []
    return {ref: definition.fields() for ref, definition in file.definitions.items()}


def mistakes(text):
    try:
        return "\n".join(map(str, read_definitions(text.encode()).mistakes))
    except Invalid as error:
        return str(error)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n[expiry", "\ufeff\n[expiry"),
        ("\n", "\r\n"),
        ("[expiry.", "[Expiry."),
        ("too_late", "Too-Late"),
        ('"24h"', '"1 day"'),
        ('"run"', '" RUN"'),
        ("Asia/Seoul", "asia/seoul"),
        ("20000/s", "20000 / S"),
        ('true"', 'true; "'),
        ('"user_coupon"', '" user_coupon "'),
        ("retries = 3", "retries = 3\nenabled = true"),
    ],
)
def test_another_spelling_stores_the_same(old, new):
    assert stored(FILE.replace(old, new).encode()) == stored(FILE.encode())


def test_a_file_that_cannot_be_read_says_why():
    curly = mistakes(FILE.replace('"user_coupon"', "\u201cuser_coupon\u201d"))
    assert "line 3" in curly and "left double quotation mark" in curly
    assert "no-break space" in mistakes(FILE.replace("table =", "table\u00a0="))
    assert "where: has a no-break" in mistakes(FILE.replace("NOT is", "NOT\u00a0is"))
    assert "two spellings" in mistakes(FILE.replace("retries", 'Rate = "1/s"\nretries'))
    assert "Write [expiry.my-name]" in mistakes(FILE.replace(".coupons", ""))
    with pytest.raises(Invalid, match="Save it as UTF-8"):
        read_definitions(FILE.encode("utf-16"))


PAST_A_LIMIT = {
    "size": ("retries = 3", "#" * limits.FILE_BYTES, "over 32 MB"),
    "name": ("coupons", "c" * (limits.NAME_LENGTH + 1), "up to 100 letters"),
    "clause": ("is_used = true", "a" * (limits.SQL_LENGTH + 1), "at most 65536"),
    "sql": ("INSERT", "a" * limits.SQL_LENGTH, "at most 65536"),
    "table": ("user_coupon", "t" * 1_001, "at most 1000"),
    "columns": ('"user_id"', '"c",' * 201, "at most 200"),
    "duration": ("24h", "36501d", "100 years"),
    "retries": ("retries = 3", "retries = 1000001", "1000000"),
    "payload": ("growth", "g" * limits.PAYLOAD_BYTES, "over the limit"),
    "nesting": ('"growth"', "[" * 65 + "]" * 65, "64 levels"),
    "endless nesting": ('"growth"', "[" * 100_000, "64 levels"),
    "endless key": ("retries", "a." * 100_000 + "a", "64 levels"),
    "NUL": ("user_coupon", "\\u0000", "NUL"),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_briefly(limit):
    old, new, message = PAST_A_LIMIT[limit]
    found = mistakes(FILE.replace(old, new))
    assert message in found and len(found) < 500


VALUES = [
    *("0", "-1", "1.5", "nan", "inf", "1e400", "9" * 30, "9" * 5000, "true", "07:30:00"),
    *(
        "2030-01-01",
        "2030-01-01T00:00:00",
        "0001-01-01T00:00:00+09:00",
        "9999-12-31T23:59:59-09:00",
    ),
    *("[]", "[[]]", "[1, 'a']", "['']", "{}", "{a = nan}", "{a = {b = 07:30:00}}"),
    *(
        "''",
        "' '",
        "'P'",
        "'1s'",
        "'-1s'",
        "'('",
        "'$$'",
        "':'",
        "'http://['",
        "'\u0663s'",
        "'\u00b2/s'",
    ),
]


def mangled(chance):
    lines = FILE.splitlines()
    fields = [name for model in MODELS.values() for name in model.model_fields]
    for _ in range(chance.randint(1, 3)):
        place = chance.randrange(len(lines))
        line = lines[place]
        cut = chance.randint(0, len(line))
        lines[place] = chance.choice(
            [
                f"{line}\n{chance.choice(fields)} = {chance.choice(VALUES)}",
                f"{line.partition(' =')[0]} = {chance.choice(VALUES)}",
                line[:cut] + chance.choice("\"'[].=#\\/*-;:$ \t\x7f\u00e9") + line[cut:],
                line[:cut] + line[cut + 1 :],
                f"[{chance.choice(list(MODELS))}{chance.choice(['', '.x', '.x.y'])}]",
                "",
            ]
        )
    return "\n".join(lines).encode()


def test_a_mangled_file_gives_mistakes_or_definitions_that_can_be_stored_and_read_back():
    chance, sound, refused = random.Random(3), 0, 0
    for _ in range(3_000):
        content = mangled(chance)
        try:
            file = read_definitions(content)
        except Invalid:
            continue
        sound += not file.mistakes
        refused += bool(file.mistakes)
        for definition in file.definitions.values():
            fields = payloads.decode(payloads.encode(definition.fields()))
            assert type(definition).parse(fields).fields() == fields, content
    assert sound > 100 and refused > 100
