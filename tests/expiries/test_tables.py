"""Tables as they really are: their keys, their names and their deadlines."""

import json

from tests.expiries.helpers import COUNTED, FINISH, column, expiry, section, statements, until_done

ROWS = 30
KEYS = {  # the key's columns, and their values in row i
    "small": ("k smallint", "i"),
    "big": ("k bigint", "9223372036854775807 - i"),
    "uuid": ("k uuid", "gen_random_uuid()"),
    "text": (
        "k text",
        r"""(ARRAY['', 'NULL', E'a"b\\', '{x,y}', '쿠폰 ''', ' '])[i % 6 + 1] || i""",
    ),
    "sorted": ('k text COLLATE "POSIX"', "chr(64 + i)"),
    "varchar": ("k varchar(8)", "'v' || i"),
    "char": ("k char(8)", "'c' || i"),
    "numeric": ("k numeric(30, 2)", "1e25 + i / 4.0"),
    "bytea": ("k bytea", "int4send(i)"),
    "domain": ("k code", "'d' || i"),
    "nested": ("k account_id", "i"),
    "enum": ("k shop.colour", "('c' || i)::shop.colour"),
    "date": ("k date", "date '2020-01-01' + i"),
    "instant": (
        "k timestamptz",
        "CASE i WHEN 1 THEN 'infinity' ELSE now() + i * interval '1us' END",
    ),
    "pair": ("k integer, l text", "i % 2, 'a\"' || i"),
    "mixed": (
        "k shop.colour, l timestamptz, m char(3), o uuid, p timestamp, q bytea",
        "'c1', now() + i * interval '1us', 'x', gen_random_uuid(), localtimestamp, int4send(i)",
    ),
}


async def test_rows_with_any_key_expire_once_in_any_date_style(fleet):
    labels = ", ".join(f"'c{i}'" for i in range(1, ROWS + 1))
    database = await fleet.sql.fetchval("SELECT current_database()")
    await fleet.sql.execute(f"""
        ALTER DATABASE {database} SET DateStyle = 'SQL, DMY';
        ALTER DATABASE {database} SET TimeZone = 'Asia/Kolkata';  -- whose IST reads back as Israel
        CREATE SCHEMA shop; CREATE TYPE shop.colour AS ENUM ({labels});
        CREATE DOMAIN code AS varchar(5) NOT NULL;
        CREATE DOMAIN positive AS integer CHECK (VALUE > 0); CREATE DOMAIN account_id AS positive;
        CREATE TABLE seen (source text, key text)""")
    file = ""
    for name, (columns, values) in KEYS.items():
        names = ", ".join(each.split()[0] for each in columns.replace("30, 2", "").split(", "))
        await fleet.sql.execute(f"""
            CREATE TABLE by_{name} ({columns}, at timestamptz, {COUNTED}, PRIMARY KEY ({names}));
            INSERT INTO by_{name} SELECT {values}, now() - interval '1h'
            FROM generate_series(1, {ROWS}) i""")
        # The rate makes pages small, so that each key also serves as a cursor.
        file += expiry(f"by_{name}", rate="40/s")
        file += expiry(f"seen_{name}", table=f"by_{name}", where=None, set=None)
        file += f'action = "see_{name}"\ntoo_late = "2h"\n'
        file += section(f"action.see_{name}", sql=f"INSERT INTO seen VALUES ('{name}', :key)")
    await fleet.apply(file)
    await fleet.sql.execute("""
        ALTER TABLE by_varchar ALTER k TYPE varchar(40);
        UPDATE by_varchar SET k = 'longer than it could be before ' || k""")
    await fleet.start("standalone")

    for name in KEYS:
        await until_done(fleet, f"by_{name}")
    await fleet.until("SELECT count(DISTINCT seen) FROM seen", ROWS * len(KEYS))
    for name in KEYS:
        assert await column(fleet, f"SELECT n FROM by_{name}") == [1] * ROWS, name
    assert await fleet.sql.fetchval("SELECT count(*) FROM seen") == ROWS * len(KEYS)
    pairs = await column(fleet, "SELECT key FROM seen WHERE source = 'pair'")
    assert [1, 'a"7'] in map(json.loads, pairs)
    instants = await column(fleet, "SELECT key FROM seen WHERE source = 'instant'")
    assert all(key == "infinity" or key.endswith("Z") for key in instants)


async def test_names_may_be_quoted_or_the_same_as_those_in_our_own_statements(fleet):
    ours = ["changed", "batch", "recorded", "page", "payload", "locked", "given", "overdue", "due"]
    ours += ["key", "lapse_mark", "size", "keys", "due_at", "is_plain", "is_pending", "run", "mark"]
    await fleet.sql.execute(f"""
        CREATE TABLE seen (payload jsonb);
        CREATE SCHEMA "My ""Shop";
        CREATE TABLE "My ""Shop"."lapse.Order" ("Id %s" int PRIMARY KEY, "Valid Until" timestamptz,
                                               "from" text, {COUNTED});
        INSERT INTO "My ""Shop"."lapse.Order" VALUES (1, now(), 'lapse.timer')""")
    file = section("action.see", sql="INSERT INTO seen VALUES (:payload)") + expiry(
        "quoted",
        table='"My ""Shop"."lapse.Order"',
        deadline="valid until",
        where="""NOT done AND "from" = 'lapse.timer'""",
    )
    for place, name in enumerate(ours):
        key = "key, given" if place % 2 else "key"
        await fleet.sql.execute(f"""
            CREATE TABLE {name} ({", ".join(f"{each} serial" for each in ours)},
                                 deadline timestamptz DEFAULT now(), {COUNTED},
                                 PRIMARY KEY ({key}));
            INSERT INTO {name} DEFAULT VALUES; INSERT INTO {name} DEFAULT VALUES""")
        plain = {"table": name, "deadline": "deadline"}
        file += expiry(f"{name}-1", **plain, where=f"NOT {name}.done AND key = 1")
        file += expiry(
            f"{name}-2",
            **plain,
            where="NOT done AND key IN (SELECT page.key FROM changed page, batch) AND key = 2",
            action="see",
            columns=["payload", "key"],
        )
    await fleet.apply(file, create_indexes=True)
    await fleet.start("standalone")

    for name in [*ours, '"My ""Shop"."lapse.Order"']:
        await until_done(fleet, name)
        assert set(await column(fleet, f"SELECT n FROM {name}")) == {1}, name
    payloads = await column(fleet, "SELECT payload FROM seen")
    assert list(map(json.loads, payloads)) == [{"payload": 2, "key": 2}] * len(ours)


async def test_a_partitioned_table_expires_even_when_rows_move_or_partitions_are_added(fleet):
    await fleet.sql.execute(f"""
        CREATE TABLE event (id int, region text, at timestamptz, {COUNTED},
                            PRIMARY KEY (id, region)) PARTITION BY LIST (region);
        CREATE TABLE east PARTITION OF event FOR VALUES IN ('east') PARTITION BY HASH (id);
        CREATE TABLE east_0 PARTITION OF east FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE east_1 PARTITION OF east FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE TABLE archive PARTITION OF event FOR VALUES IN ('archive');
        INSERT INTO event SELECT i, 'east', now() FROM generate_series(1, 100) i""")
    await fleet.apply(expiry("event", set=f"{FINISH}, region = 'archive'"), create_indexes=True)
    assert (await statements(fleet))["event"].shape.index_orders_ties
    assert (
        await fleet.sql.fetchval(
            "SELECT count(*) FROM pg_index WHERE indpred IS NOT NULL AND "
            "indexrelid::regclass::text NOT LIKE 'lapse.%'"
        )
        == 5
    )
    await fleet.start("standalone")
    await fleet.sql.execute("""
        CREATE TABLE west PARTITION OF event FOR VALUES IN ('west');
        INSERT INTO event SELECT i, 'west', now() FROM generate_series(101, 200) i""")

    await until_done(fleet, "event")
    assert await column(fleet, "SELECT n FROM archive") == [1] * 200


DEADLINES = {  # the column's type, the expiry's fields, and how an instant is stored
    "aware": ("timestamptz", {}, "{}"),
    "seoul": ("timestamp", {"zone": "Asia/Seoul"}, "{} AT TIME ZONE 'Asia/Seoul'"),
    "lima": ("timestamp", {"zone": "america/lima"}, "{} AT TIME ZONE 'America/Lima'"),
    "seconds": ("integer", {"unit": "s"}, "ceil(extract(epoch FROM {}))"),
    "millis": ("bigint", {"unit": "ms"}, "ceil(extract(epoch FROM {}) * 1000)"),
    "after": ("timestamptz", {"offset": "24h"}, "{} - interval '24h'"),
    "before": ("timestamptz", {"offset": "-90m"}, "{} + interval '90m'"),
}
EXTREMES = {  # values that are due, and values that never will be
    "timestamptz": (["'-infinity'", "'4000-01-01 BC'"], ["'infinity'", "'294000-01-01'"]),
    "timestamp": (["'-infinity'", "'0001-01-01'"], ["'infinity'", "'9999-12-31'"]),
    "date": (["'-infinity'", "'4000-01-01 BC'"], ["'infinity'", "'5874897-01-01'"]),
    "integer": (["0", "-2147483648"], ["2147483647"]),
    "bigint": (["0", "-9223372036854775807"], ["9223372036854775807"]),
}


async def test_every_type_of_deadline_fires_on_time_and_takes_its_extreme_values(fleet):
    zone = "Pacific/Kiritimati"
    dates = {f"day_{day}": ("date", {"zone": zone, "day": day}, "") for day in ("start", "end")}
    file = ""
    for name, (type, fields, _) in (DEADLINES | dates).items():
        due, never = EXTREMES[type]
        rows = [*enumerate(due, 10), *enumerate([*never, "NULL"], 20)]
        await fleet.sql.execute(f"""
            CREATE TABLE {name} (id int PRIMARY KEY, at {type}, meant timestamptz, {COUNTED});
            INSERT INTO {name} VALUES {", ".join(f"({id}, {at})" for id, at in rows)}""")
        file += expiry(name, before_1980="run", **fields)
    await fleet.apply(file)
    await fleet.start("standalone")
    for name, (_, _, stored) in DEADLINES.items():
        await fleet.sql.execute(f"""
            INSERT INTO {name} SELECT id, {stored.format("meant")}, meant
            FROM (VALUES (1, now() - interval '1 min'), (2, now() + interval '1s'),
                         (30, now() + interval '10 min')) wanted (id, meant)""")
    await fleet.sql.execute(f"""
        SET LOCAL TimeZone = '{zone}';
        INSERT INTO day_start VALUES (1, current_date, current_date), (30, current_date + 2, NULL);
        INSERT INTO day_end VALUES (1, current_date - 1, current_date),
                                   (30, (now() + interval '10 min')::date, NULL)""")

    for name in DEADLINES | dates:
        await until_done(fleet, name, "id < 20")
    for name in DEADLINES | dates:
        wrong = f"SELECT id FROM {name} WHERE n <> (id < 20)::int OR done_at < meant"
        assert await column(fleet, wrong) == [], name
    assert json.loads((await fleet.cli("status", "--json")).stdout)["parked"] == 0
