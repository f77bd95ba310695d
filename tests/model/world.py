"""Tables, definitions, migrations and rows drawn from a seed, with what must become of each row.

Every row has a `uid` of its own, which is in no key and which Lapse knows only as a payload.
"""

from dataclasses import dataclass, field
from decimal import Decimal

from tests.expiries.helpers import section

SHARED = """
CREATE TABLE effect (uid int, amount numeric, zone text);
CREATE TABLE extended (uid int);
CREATE FUNCTION protest() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF OLD.trick = 'trigger' THEN RAISE USING ERRCODE = TG_ARGV[0]; END IF;
    RETURN coalesce(NEW, OLD);
END $$;
CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF OLD.uid % 7 = 0 THEN PERFORM set_config('TimeZone', 'Europe/Paris', false); END IF;
    RETURN NULL;
END $$;
"""
SQL_ACTION = section(
    "action.sql",
    retries=0,
    sql="""INSERT INTO effect
           SELECT (:payload ->> 'uid')::int, (:payload ->> 'amount')::numeric,
                  current_setting('TimeZone')
           WHERE 1 / (:payload ->> 'trick' IS DISTINCT FROM 'raise')::int = 1""",
)
IDS = {"int": "{}", "bigint": "{} * 4294967296", "text": "'k''' || {}", "uuid": "md5('{}')::uuid"}
CHANGES = {
    "set": {"where": "NOT done", "set": "done = true, n = n + 1"},
    "subquery": {"where": "NOT done AND tenant IN (SELECT 1)", "set": "done = true, n = n + 1"},
    "renew": {"where": "NOT done", "set": "at = at + interval '10 years', n = n + 1"},
    "delete": {"where": "NOT done", "delete": True},
    "remind": {"where": "NOT done", "too_late": "1d"},
}
RAISING = ["raise", "exit", "veto", "swallow", "commit", "missing_table"]
FAILING = {*RAISING, "trigger", "held"}
# These change the session for whoever comes next. In a list, that is the handler's own business.
MEDDLING = ["set_local", "set_path", "set_role", "temp_table", "immediate", "codec"]
TRICKS = {"sql": ["raise"], "list_handler": RAISING, "handler": [*RAISING, *MEDDLING, "extend"]}


@dataclass
class Row:
    uid: int
    id: int
    amount: Decimal
    at: str = "now()"
    tenant: int = 1
    done: bool = False
    trick: str | None = None
    parent: int | None = None
    is_due: bool = True
    in_child: bool = False


@dataclass
class Table:
    name: str
    id_type: str
    layout: str  # plain, composite, by_hash, by_deadline or inherited
    change: str
    action: str | None
    extras: set[str]  # of trigger, meddling_trigger, cascade and deferred
    migration: str | None
    sqlstate: str
    rows: list[Row] = field(default_factory=list)

    def create(self):
        name = self.name
        key = {"composite": "tenant, id", "by_deadline": "id, at"}.get(self.layout, "id")
        split = {"by_hash": "PARTITION BY HASH (id)", "by_deadline": "PARTITION BY RANGE (at)"}
        sql = f"""
            CREATE TABLE {name} (
                id {self.id_type}, tenant int, at timestamptz, uid int, amount numeric, trick text,
                parent {self.id_type}, done boolean, n int DEFAULT 0,
                CONSTRAINT {name}_key PRIMARY KEY ({key})
            ) {split.get(self.layout, "")};"""
        bounds = {
            "by_hash": [f"FOR VALUES WITH (MODULUS 2, REMAINDER {each})" for each in (0, 1)],
            "by_deadline": ["FOR VALUES FROM (MINVALUE) TO (now() + '1 day')", "DEFAULT"],
        }
        for place, bound in enumerate(bounds.get(self.layout, [])):
            sql += f"CREATE TABLE {name}_{place} PARTITION OF {name} {bound};"
        if self.layout == "inherited":
            sql += f"CREATE TABLE {name}_child () INHERITS ({name});"
        on_change = f"UPDATE OF n OR DELETE ON {name} FOR EACH ROW EXECUTE FUNCTION"
        extras = {
            "trigger": f"CREATE TRIGGER protest BEFORE {on_change} protest('{self.sqlstate}');",
            "meddling_trigger": f"CREATE TRIGGER meddle AFTER {on_change} meddle();",
            "cascade": f"ALTER TABLE {name} ADD FOREIGN KEY (parent) REFERENCES {name} "
            "ON DELETE CASCADE;",
            "deferred": f"CREATE TABLE {name}_holder (id {self.id_type} REFERENCES {name} "
            "DEFERRABLE INITIALLY DEFERRED);",
        }
        return sql + "".join(extras[each] for each in sorted(self.extras))

    def definition(self):
        columns = ["uid", "amount", "trick"] if self.action else None
        fields = {"table": self.name, "deadline": "at", "retries": 0, **CHANGES[self.change]}
        return section(f"expiry.{self.name}", **fields, action=self.action, columns=columns)

    def migrate(self):
        """What the table's owners do to it after `apply`, without telling Lapse."""
        drop = f"ALTER TABLE {self.name} DROP CONSTRAINT {self.name}_key"
        return {
            "widen": f"{drop}, ADD PRIMARY KEY (tenant, id)",
            "drop_key": drop,
            "add_child": f"CREATE TABLE {self.name}_child () INHERITS ({self.name})",
            "add_column": f"ALTER TABLE {self.name} ADD note text DEFAULT random()",
            None: "SELECT",
        }[self.migration]

    def insert(self):
        def id_of(number):
            return "NULL" if number is None else IDS[self.id_type].format(number)

        sql = ""
        for row in self.rows:
            trick = f"'{row.trick}'" if row.trick else "NULL"
            sql += f"""
                INSERT INTO {self.name}{"_child" if row.in_child else ""}
                VALUES ({id_of(row.id)}, {row.tenant}, {row.at}, {row.uid}, {row.amount}, {trick},
                        {id_of(row.parent)}, {row.done});"""
            if row.trick == "held":
                sql += f"INSERT INTO {self.name}_holder VALUES ({id_of(row.id)});"
        return sql


def draw_world(chance, tables, *, is_polite=False):
    """In a polite world, only the tables' shapes are odd: no handler or trigger misbehaves."""
    world = [_draw_table(chance, f"t{place}", is_polite) for place in range(tables)]
    for place, table in enumerate(world):
        _draw_rows(chance, table, 10_000 * place, is_polite)
    return world


def _draw_table(chance, name, is_polite):
    layout = chance.choice(["plain"] * 4 + ["composite", "by_hash", "by_deadline", "inherited"])
    change = chance.choice([*CHANGES, "delete"])
    actions = ["sql", "handler", "handler", "list_handler", "leased"]
    action = chance.choice(actions + [None, None] * (change != "remind"))
    possible = ["trigger", "meddling_trigger"] * (change != "remind")
    if layout == "plain" and change == "delete":
        possible += ["cascade", "deferred"]
    extras = {each for each in possible if chance.random() < 0.35 and not is_polite}
    migrations = [None, "add_column"]
    if layout == "plain" and not extras & {"cascade", "deferred"}:
        migrations += ["widen", "drop_key", "add_child"]
    sqlstate = chance.choice(["23514", "28000", "42P01", "53100", "08006", "P0001"])
    id_type, migration = chance.choice(list(IDS)), chance.choice(migrations)
    return Table(name, id_type, layout, change, action, extras, migration, sqlstate)


def _draw_rows(chance, table, first_uid, is_polite):
    def add(id, **fields):
        amount = Decimal(f"{chance.getrandbits(chance.choice([8, 90]))}E-{chance.randrange(20)}")
        table.rows.append(Row(first_uid + len(table.rows), id, amount, **fields))

    tricks = [] if is_polite else list(TRICKS.get(table.action, []))
    tricks += ["trigger"] * ("trigger" in table.extras) + ["held"] * ("deferred" in table.extras)
    if "cascade" in table.extras and "extend" in tricks:
        tricks.remove("extend")  # a child goes with its parent, extended or not
    has_child = table.layout == "inherited" or table.migration == "add_child"
    may_share = has_child or table.migration in {"widen", "drop_key"} or table.layout == "composite"
    bystanders = [{"at": "now() + '1 year'"}, {"done": True}]
    bystanders += [{"at": "NULL"}] * (table.layout != "by_deadline")
    ats = chance.choice([["now()"], ["now()", "now() - '1h'::interval", "now() + '0.5s'"]])
    for id in range(1, chance.choice([4, 40, 150])):
        last = table.rows[-1] if table.rows else None
        if chance.random() < 0.2:
            add(id, is_due=False, **chance.choice(bystanders))
        elif "cascade" in table.extras and last and last.is_due and not last.trick and id % 2:
            add(id, at=last.at, parent=last.id)
        else:
            trick = chance.choice(tricks) if tricks and chance.random() < 0.15 else None
            add(id, at=chance.choice(ats), trick=trick)
            if may_share and chance.random() < 0.3:  # a bystander with the same `id`
                add(id, tenant=2, is_due=False, in_child=has_child, **chance.choice(bystanders))
