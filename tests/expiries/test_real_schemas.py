"""Tables as frameworks and businesses have them: their keys, and deadlines that are expressions."""

import uuid
from datetime import timedelta

import pytest

from lapse_producer.scan.pages import SCAN_SETTINGS
from lapse_schemas.errors import Invalid
from tests.expiries.helpers import column, section, statements

# Each table, its expiry's fields, and how to insert a row named `name` that falls due at `due`.
TABLES = {
    "django_session": (
        """(session_key varchar(40) PRIMARY KEY, session_data text NOT NULL,
            expire_date timestamptz NOT NULL)""",
        {"deadline": "expire_date"},
        "name, '', due",
    ),
    "spring_session": (
        """(primary_id char(36) PRIMARY KEY, session_id char(36) NOT NULL UNIQUE,
            max_inactive_interval int NOT NULL, expiry_time bigint NOT NULL)""",
        {"deadline": "EXPIRY_TIME", "unit": "ms", "where": "max_inactive_interval >= 0"},
        "name, name, 1800, extract(epoch FROM due) * 1000",
    ),
    '"VerificationToken"': (  # NextAuth
        """(identifier text NOT NULL, token text NOT NULL, expires timestamp(3) NOT NULL,
            UNIQUE (identifier, token))""",
        {"deadline": "expires", "zone": "UTC"},
        "'ann@example.com', name, due AT TIME ZONE 'UTC'",
    ),
    "oauth_access_grants": (  # Doorkeeper
        """(token varchar NOT NULL UNIQUE, expires_in integer NOT NULL,
            created_at timestamp(6) NOT NULL, id bigserial PRIMARY KEY)""",
        {"deadline": "created_at + expires_in * interval '1 second'", "zone": "UTC"},
        "name, 600, due AT TIME ZONE 'UTC' - interval '600s'",
    ),
    "zoned_grant": (
        "(key text PRIMARY KEY, deadline timestamptz, state int)",  # as Lapse's marks name theirs
        {"deadline": "deadline + state * interval '1 second'"},
        "name, due - interval '60s', 60",
    ),
    "own_index": (
        """(key text PRIMARY KEY, deadline tstzrange);
           CREATE INDEX ON own_index (upper(deadline), key)""",
        {"deadline": "upper(deadline)"},
        "name, tstzrange(NULL, due)",
    ),
    "own_sum": (
        "(id text PRIMARY KEY, made int, ttl int); CREATE INDEX ON own_sum ((made + ttl), id)",
        {"deadline": "made + ttl", "unit": "s", "offset": "125ms"},
        "name, floor(extract(epoch FROM due)) - 60, 60",
    ),
    "document": (
        "(id text PRIMARY KEY, meta jsonb)",
        {"deadline": "(meta ->> 'until')::timestamptz"},
        "name, jsonb_build_object('until', due)",
    ),
    "wakeup": (
        "(id text PRIMARY KEY, at double precision)",
        {"deadline": "at", "unit": "s"},
        "name, extract(epoch FROM due)",
    ),
    "by_time": (
        """(id text, at timestamptz) PARTITION BY RANGE (at);
           CREATE TABLE by_time_1 PARTITION OF by_time (PRIMARY KEY (id)) DEFAULT""",
        {"deadline": "at"},
        "name, due",
    ),
    "by_shop": (  # the same id in two partitions, of which one is due
        """(id int, shop text NOT NULL, at timestamptz) PARTITION BY LIST (shop);
           CREATE TABLE by_shop_1 PARTITION OF by_shop (PRIMARY KEY (id)) FOR VALUES IN ('past');
           CREATE TABLE by_shop_2 PARTITION OF by_shop (PRIMARY KEY (id)) FOR VALUES IN ('soon');
           CREATE TABLE by_shop_3 PARTITION OF by_shop (PRIMARY KEY (id)) DEFAULT""",
        {"deadline": "at"},
        "1, name, due",
    ),
}
DUE_IN = {"past": timedelta(hours=-1), "soon": timedelta(seconds=2), "later": timedelta(hours=1)}


@pytest.mark.parametrize("action", [None, "note"])
async def test_each_row_expires_at_its_own_deadline(fleet, action):
    file = section("action.note", sql="SELECT :key")
    for table, (columns, fields, _) in TABLES.items():
        await fleet.sql.execute(f"CREATE TABLE {table} {columns}")
        name = table.strip('"')
        file += section(f"expiry.{name}", table=table, delete=True, action=action, **fields)
    await fleet.apply(file, create_indexes=bool(action))
    await fleet.start("standalone")
    now = (await fleet.sql.fetchval("SELECT now()")).replace(microsecond=125_000)
    for table, (_, _, values) in TABLES.items():
        await fleet.sql.execute(
            f"""
            INSERT INTO {table}
            SELECT {values} FROM unnest($1::text[], $2::timestamptz[]) given (name, due)""",
            *(list(DUE_IN), [now + each for each in DUE_IN.values()]),
        )

    await fleet.until("SELECT count(*) FROM lapse.history", 2 * len(TABLES))
    fired = await fleet.sql.fetch("""
        SELECT array_agg(due_at ORDER BY due_at), bool_and(outcome = 'done' AND lateness >= '0')
        FROM lapse.history GROUP BY source""")
    assert [tuple(row) for row in fired] == [
        ([now + DUE_IN["past"], now + DUE_IN["soon"]], True)
    ] * len(TABLES)
    for table in TABLES:
        [left] = await column(fleet, f"SELECT {table}::text FROM {table}")
        assert "later" in left
    again = await fleet.apply(file)
    assert {each.outcome for each in again} == {"unchanged"}
    assert not action or [note for each in again for note in each.notes] == []


async def test_an_expression_is_served_by_the_index_that_apply_prints(fleet):
    await fleet.sql.execute("""
        CREATE TABLE token (id int PRIMARY KEY, issued timestamptz, ttl bigint);
        INSERT INTO token SELECT i, now(), 3600 + i FROM generate_series(1, 100000) i""")
    deadline = "issued + ttl * interval '1 second'"
    file = section("expiry.token", table="token", deadline=deadline, delete=True)
    with pytest.raises(Invalid, match="no usable index") as refusal:
        await fleet.apply(file)
    for statement in str(refusal.value).splitlines()[1:]:
        await fleet.sql.execute(statement)
    await fleet.apply(file)
    await fleet.sql.execute(f"INSERT INTO token VALUES (0, now(), {2**63 - 1})")  # out of range

    sql, now = (await statements(fleet))["token"], await fleet.sql.fetchval("SELECT now()")
    read = (
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname ~ '^token'"
    )
    async with fleet.db.transaction() as session:
        await session.execute(SCAN_SETTINGS)
        before = await session.fetchval(read)
        until = now + timedelta(days=1)
        [(keys, _, _)] = await session.connection.fetch(sql.first_page, now, until, 3)
        assert keys == [1, 2, 3]
        assert await session.fetchval(read) - before < 20


@pytest.mark.parametrize(
    "table",
    [
        "(id int UNIQUE, at timestamptz)",
        "(id int NOT NULL, at timestamptz); CREATE UNIQUE INDEX ON item (id) WHERE id > 0",
        "(id int NOT NULL, at timestamptz); CREATE UNIQUE INDEX ON item (id, (id + 1))",
        """(id int, at timestamptz) PARTITION BY RANGE (at);
           CREATE TABLE a PARTITION OF item (PRIMARY KEY (id)) DEFAULT;
           CREATE TABLE b PARTITION OF item FOR VALUES FROM ('2020-01-01') TO ('2021-01-01')""",
        """(id int, shop int, at timestamptz) PARTITION BY LIST (shop);
           CREATE TABLE a PARTITION OF item (PRIMARY KEY (id)) DEFAULT""",
    ],
)
async def test_an_index_that_does_not_tell_all_rows_apart_is_no_key(fleet, table):
    await fleet.sql.execute(f"CREATE TABLE item {table}")
    with pytest.raises(Invalid, match=r"table: public\.item has .* primary key"):
        await fleet.apply(section("expiry.item", table="item", deadline="at", delete=True))


async def test_the_index_needs_no_right_of_the_application_and_nothing_of_lapses(fleet):
    role = f"app_{uuid.uuid4().hex}"
    await fleet.sql.execute("""
        ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
        CREATE TABLE item (id int PRIMARY KEY, until text)""")
    fields = {"table": "item", "deadline": "until::timestamptz", "delete": True}
    await fleet.apply(section("expiry.item", **fields), create_indexes=True)
    async with fleet.sql.acquire() as app:
        await app.execute(f"""
            BEGIN; DROP SCHEMA lapse CASCADE;
            CREATE ROLE {role}; GRANT INSERT ON item TO {role}; SET LOCAL ROLE {role};
            INSERT INTO item VALUES (1, '2030-01-01'), (2, 'soon')""")
        assert await app.fetchval("SELECT count(*) FROM pg_indexes WHERE tablename = 'item'") == 2
        await app.execute("ROLLBACK")
