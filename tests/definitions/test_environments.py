"""Several files, variables, `lapse check`, owners, and removing Lapse."""

import pytest

from lapse.operations.definitions import owners
from lapse_schemas.definitions.file import read_definitions
from lapse_schemas.errors import Invalid
from tests.definitions.test_apply import REPORT, definitions, schedule
from tests.expiries.helpers import COUNTED, column, create_tables, expiry, section
from tests.support.fleet import TESTER, Fleet


def read(*texts, **environment):
    files = {f"{place}.toml": text.encode() for place, text in enumerate(texts)}
    file = read_definitions(files, environment)
    if file.mistakes:
        raise Invalid(*file.mistakes)
    return {ref.name: definition.fields() for ref, definition in file.definitions.items()}


def test_a_later_file_overrides_field_by_field_in_any_spelling():
    base = expiry("a", too_late="1h") + schedule(group="g")
    later = "[Expiry.a]\nToo-Late = '2h'\ndelete = true\n[schedule.tick]\ncron = '0 9 * * *'"
    assert read(base, later) == {
        "a": {
            "table": "a",
            "deadline": "at",
            "where": "NOT done",
            "delete": True,
            "too_late": "2h",
        },
        "tick": {"action": "report", "cron": "0 9 * * *", "group": "g"},
    }
    assert "set" in read(base, "[expiry.a]\ndelete = false")["a"]
    with pytest.raises(Invalid, match=r"1\.toml is not valid TOML"):
        read(base, "[")
    with pytest.raises(Invalid, match="Apply them separately"):
        read("owner = 'a'", "owner = 'b'")


def test_variables_are_replaced_in_all_but_sql_and_secrets():
    file = (
        expiry(
            "a",
            table="${S}.a",
            retries="${N}",
            enabled="${ON}",
            rate="${R:-5}/s",
            set="t = $${a}$$",
        )
        + schedule(payload=["${ODD}", "$${S}"])
        + section("action.report", webhook="${URL}")
    )
    found = read(file, S="shop", N="3", ON="false", ODD='"\n${S}', URL="https://example.com")
    assert found["a"].items() >= {"table": "shop.a", "retries": 3, "enabled": False}.items()
    assert (found["a"]["rate"], found["a"]["set"]) == ("5/s", "t = $${a}$$")
    assert found["tick"]["payload"] == ['"\n${S}', "${S}"]
    assert found["report"] == {"webhook": "${URL}"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (expiry("a", offset="${TTL}"), "offset: needs the environment variable TTL"),
        (expiry("a", offset="${TTL:1h}"), "Write a default as ${TTL:-value}"),
        (expiry("a", where="tenant <> '${KEEP}'"), "where: is SQL, in which ${KEEP} is not"),
        (expiry("a", owner="billing"), "owner: is the whole file's"),
        (section("action.a", webhook="https://${H:-a}/"), "without a default"),
        ("[owner]", "must be text"),
    ],
)
def test_a_slip_is_one_mistake_with_its_cure(text, said):
    with pytest.raises(Invalid) as refusal:
        read(text)
    [mistake] = refusal.value.mistakes
    assert said in str(mistake)


async def test_check_needs_no_database(tmp_path):
    fleet = Fleet(tmp_path, "postgresql://unused")
    del fleet.environment["LAPSE_DATABASE_URL"]
    (tmp_path / "base.toml").write_text(REPORT + schedule(action="reprot", every="${EVERY}"))
    said = (await fleet.cli("check", "base.toml", EVERY="1h")).stdout
    assert "Did you mean 'report'?" in said and "No mistakes in 2 definitions." in said
    said = (await fleet.cli("check", "base.toml", expect=1, EVERY="soon")).stderr
    assert "[schedule.tick] every: 'soon' is not a duration" in said


def team(owner, name, sql="SELECT 1", action="cleanup"):
    head = f'owner = "{owner}"\n' if owner else ""
    return head + section(f"action.{action}", sql=sql) + schedule(name, action=action)


async def test_a_file_changes_and_prunes_only_what_its_owner_has(fleet):
    await fleet.apply(team("billing", "bill"))
    for owner in ["growth", None]:
        with pytest.raises(Invalid, match=r"\[action.cleanup\]: belongs to 'billing'"):
            await fleet.apply(team(owner, "grow", "SELECT 2"))
    await fleet.apply(team("growth", "grow", action="tidy"), prune=True)
    await fleet.apply("", prune=True)
    assert (await definitions(fleet)).keys() == {"cleanup", "bill", "tidy", "grow"}

    await fleet.cli("transfer", "cleanup", "--to", "growth")
    with pytest.raises(Invalid, match=r"\[schedule.bill\] action: there is no action 'cleanup'"):
        await fleet.apply('owner = "Growth"', prune=True)
    await owners.transfer(fleet.db, [], "growth", TESTER, all_of="billing")
    await fleet.apply('owner = "growth"', prune=True)
    assert await definitions(fleet) == {}
    transfers = "SELECT subject FROM lapse.change WHERE verb = 'transfer' ORDER BY id"
    assert await column(fleet, transfers) == ["action.cleanup", "schedule.bill"]


async def test_without_owners_an_action_that_another_file_uses_is_not_changed(fleet):
    await fleet.apply(team(None, "bill"))
    for owner in ["growth", None]:
        with pytest.raises(Invalid, match=r"would change for schedule\.bill too"):
            await fleet.apply(team(owner, "grow", "SELECT 2"))
    await fleet.apply(team(None, "bill", "SELECT 3"))
    await fleet.apply(team(None, "grow", "SELECT 3"))

    [cleanup, _] = await fleet.apply(team("billing", "bill", "SELECT 3"))
    assert cleanup.notes == ["It had no owner, and now belongs to 'billing'."]
    await fleet.apply(team("billing", "bill", "SELECT 4"))

    await fleet.sql.execute("INSERT INTO lapse.handler VALUES ('mail', false)")
    await fleet.apply(schedule("send", action="mail"))
    await fleet.apply(section("action.mail", retries=1), dry_run=True)
    with pytest.raises(Invalid, match=r"would change for schedule\.send too"):
        await fleet.apply(section("action.mail", sql="SELECT 1"))


async def test_the_removal_script_leaves_the_database_as_it_was(fleet):
    await create_tables(fleet, "coupon")
    await fleet.sql.execute(f"""
        CREATE TABLE "Parts" (id int PRIMARY KEY, at timestamptz, {COUNTED})
            PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF "Parts" DEFAULT; CREATE INDEX mine ON coupon (n)""")
    objects = """
        SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace UNION ALL
        SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace ORDER BY 1"""
    before = await column(fleet, objects)
    await fleet.apply(expiry("coupon") + expiry("parts", table='"Parts"'), create_indexes=True)
    assert await column(fleet, objects) != before

    for line in (await fleet.cli("uninstall")).stdout.splitlines():
        if not line.startswith("--"):
            await fleet.sql.execute(line)
    assert await column(fleet, objects) == before
    assert await column(fleet, "SELECT to_regnamespace('lapse')") == [None]
