"""PostgreSQL as it is managed for people: other releases, TLS, few rights, and a pooler."""

import secrets
import shutil
import tempfile
from pathlib import Path

import asyncpg
import pytest
import trustme

from lapse.dev import PostgresServer, conda_prefix
from tests.ops import pgbouncer
from tests.ops.kit import (
    TABLES,
    changed_url,
    doctor,
    example,
    expect_everything_once,
    run,
    set_up,
)
from tests.support.fleet import Fleet

pytestmark = pytest.mark.slow

PASSWORD = "p@ss/word #1"
HANDLERS = """
import lapse

app = lapse.App()

@app.action("inside", transactional=True)
async def inside(firing, db):
    await db.execute("INSERT INTO report VALUES ($1, $2)", firing.key, firing.due_at)

@app.action("leased")
async def leased(firing):
    pass
"""


@pytest.fixture
def certificates():
    """In a folder that the server's user can enter."""
    with tempfile.TemporaryDirectory() as name:
        folder, authority = Path(name), trustme.CA()
        folder.chmod(0o755)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
        server = authority.issue_cert("127.0.0.1")
        server.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        (folder / "server.pem").chmod(0o600)
        yield folder


def with_tls(directory, major, certificates):
    pem = certificates / "server.pem"
    server = PostgresServer(directory, bin_dir=conda_prefix([f"postgresql={major}"]) / "bin")
    with server:
        shutil.chown(pem, server.data.stat().st_uid)
        (server.data / "cluster/pg_hba.conf").write_text(
            "hostssl all all 127.0.0.1/32 scram-sha-256"
        )
    server.settings |= {"ssl": "on", "ssl_cert_file": str(pem), "ssl_key_file": str(pem)}
    return server


@pytest.mark.parametrize("major", [15, 16, 17, 18])
async def test_the_main_job_runs_over_tls_with_the_documented_grants_and_four_connections(
    tmp_path, kafka_brokers, certificates, major
):
    namespace = f"t{secrets.token_hex(5)}"
    with with_tls(tmp_path / "postgres", major, certificates) as server:
        async with Fleet(tmp_path, server.url, namespace, kafka_brokers) as fleet:
            version = await fleet.sql.fetchval("SHOW server_version")
            assert version.startswith(f"{major}.")
            grants = example("deploying.md", "Lapse's role", "sql")
            await fleet.sql.execute(TABLES + grants.replace("SCHEMA lapse", f"SCHEMA {namespace}"))
            await fleet.sql.execute(f"ALTER ROLE lapse_service PASSWORD '{PASSWORD}'")
            (tmp_path / "password").write_text(PASSWORD + "\n")
            fleet.environment |= {
                "LAPSE_DATABASE_URL": f"postgresql://lapse_service@127.0.0.1:{server.port}/postgres"
                f"?sslmode=verify-full&sslrootcert={certificates}/ca.pem",
                "LAPSE_DATABASE_PASSWORD_FILE": "password",
                "LAPSE_DATABASE_CONNECTIONS": "4",
            }
            await set_up(fleet)
            processes = await fleet.start("producer", "worker", "worker")
            await expect_everything_once(fleet, rows=20_000)
            connections = await fleet.sql.fetch("""
                SELECT count(*) FROM pg_stat_activity WHERE usename = 'lapse_service'
                GROUP BY application_name""")
            assert [count <= 4 for [count] in connections] == [True] * 3
            assert await doctor(fleet, expect=0) == {}
            assert [await process.stop() for process in processes] == [0] * 3
            assert [each.events("retrying") for each in processes] == [[]] * 3


async def test_missing_rights_and_a_strangers_certificate_are_refused_with_the_cure(
    tmp_path, certificates
):
    with with_tls(tmp_path / "postgres", 18, certificates) as server:
        async with Fleet(tmp_path, server.url) as fleet:
            strange = f"{server.url}?sslmode=verify-full&sslrootcert={certificates}/other-ca.pem"
            refusal = await fleet.cli("migrate", expect=1, LAPSE_DATABASE_URL=strange)
            assert "certificate is not trusted" in refusal.stderr

            await fleet.sql.execute(TABLES)
            for role in ("guest", "shop_app"):
                await fleet.sql.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'x'")
            as_guest = {"LAPSE_DATABASE_URL": changed_url(server.url, "guest", "x")}
            refusal = await fleet.cli("migrate", expect=1, **as_guest)
            assert 'CREATE SCHEMA "lapse" AUTHORIZATION guest;' in refusal.stderr

            await set_up(fleet)
            cure = (await doctor(fleet, expect=1, **as_guest))["grants"].split("\n", 1)[1]
            await fleet.sql.execute(cure)
            found = await doctor(fleet, expect=1, **as_guest)
            assert "grants" not in found
            assert "permission denied for table user_coupon" in found["definitions"]

            app = await asyncpg.connect(changed_url(server.url, "shop_app", "x"))
            set_timer = "SELECT lapse.set_timer('order-1', 'report', now())"
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await app.execute(set_timer)
            await fleet.sql.execute(example("deploying.md", "An application's role", "sql"))
            await app.execute(set_timer)
            assert await app.fetchval("SELECT lapse.cancel_timer('order-1', 'report')")
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await app.execute("SELECT FROM lapse.timer")
            await app.close()


@pytest.mark.parametrize("release", [pgbouncer.installed, pgbouncer.of_debian_13])
async def test_the_main_job_runs_through_pgbouncer_with_default_settings(
    tmp_path, database_url, kafka_brokers, release
):
    version = tuple(map(int, run(*release(), "--version").split()[1].split(".")))
    with pgbouncer.PgBouncer(tmp_path / "pgbouncer", release(), database_url) as pooler:
        async with Fleet(
            tmp_path, database_url, f"t{secrets.token_hex(5)}", kafka_brokers
        ) as fleet:
            fleet.environment["LAPSE_DATABASE_URL"] = changed_url(database_url, port=pooler.port)
            fleet.use_app(HANDLERS)
            await fleet.sql.execute(TABLES)
            await set_up(fleet)
            processes = await fleet.start("producer", "worker", "worker")
            await expect_everything_once(fleet, rows=20_000)
            await fleet.sql.execute(f"""
                SELECT {fleet.namespace}.set_timer(action || n, action, now())
                FROM generate_series(1, 200) n, unnest('{{inside,leased}}'::text[]) action""")
            done = f"SELECT count(*) FROM {fleet.namespace}.history WHERE outcome = 'done'"
            await fleet.until(f"{done} AND action IN ('inside', 'leased')", 400)
            assert await fleet.sql.fetchval("SELECT count(*) FROM report WHERE key ^@ 'ins'") == 200

            found = await doctor(fleet, expect=0)
            assert list(found) == ([] if version >= (1, 24) else ["postgresql"])
            assert all("max_prepared_statements" in text for text in found.values())
            assert [await process.stop() for process in processes] == [0] * 3
            assert [each.events("retrying") for each in processes] == [[]] * 3


async def test_claims_that_fill_a_poolers_pool_give_way_and_nobody_is_taken_for_dead(
    tmp_path, database_url
):
    """Each needs one more connection for a moment, to record that its handler starts."""
    command = pgbouncer.installed()
    with pgbouncer.PgBouncer(tmp_path / "pgbouncer", command, database_url, 2) as pooler:
        async with Fleet(tmp_path, database_url, f"t{secrets.token_hex(5)}") as fleet:
            await fleet.migrate()
            await fleet.sql.execute(TABLES)
            fleet.environment["LAPSE_DATABASE_URL"] = changed_url(database_url, port=pooler.port)
            fleet.use_app(HANDLERS)
            [process] = await fleet.start("standalone")
            await fleet.sql.execute(f"""
                SELECT {fleet.namespace}.set_timer(n::text, 'inside', now())
                FROM generate_series(1, 3000) n""")

            await fleet.until("SELECT count(*) FROM report", 3000)
            await fleet.until(f"SELECT count(*) FROM {fleet.namespace}.started", 0)
            assert await fleet.sql.fetchval("SELECT count(DISTINCT key) FROM report") == 3000
            assert process.events("retrying") == process.events("a worker died in mid-firing") == []


async def test_a_restored_dump_fires_what_was_waiting(fleet, tmp_path):
    await fleet.sql.execute(TABLES)
    await set_up(fleet)
    await fleet.sql.execute("SELECT lapse.set_timer('before the backup', 'report', now())")
    tools, url = conda_prefix(["postgresql=18"]) / "bin", fleet.environment["LAPSE_DATABASE_URL"]
    run(tools / "pg_dump", "--format=custom", "--file", tmp_path / "dump", url)
    with PostgresServer(tmp_path / "new", bin_dir=tools) as server:
        run(tools / "pg_restore", "--exit-on-error", "--dbname", server.url, tmp_path / "dump")
        async with Fleet(tmp_path, server.url) as restored:
            await restored.start("standalone")
            await restored.until("SELECT count(*) FROM report WHERE key = 'before the backup'", 1)
            await expect_everything_once(restored)
