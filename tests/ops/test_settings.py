"""Settings as people write them, and what they are told when they get one wrong."""

import os
import re
import sys
from urllib.parse import parse_qsl, urlsplit

import pytest

from lapse_runtime.kafka import login
from lapse_runtime.postgres.connecting import connect
from lapse_schemas.errors import Invalid
from lapse_schemas.settings import SECRETS, Settings, variable
from tests.ops.kit import ROOT, run

URL = "postgresql://shop:hunter2@127.0.0.1:1/shop"


@pytest.fixture
def load(monkeypatch):
    def load(**variables):
        for name in [name for name in os.environ if name.startswith("LAPSE_")]:
            monkeypatch.delenv(name)
        for name, value in {"database_url": URL, **variables}.items():
            monkeypatch.setenv(variable(name), str(value))
        return Settings.load()

    return load


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"database_url": ""}, "LAPSE_DATABASE_URL: is required"),
        ({"database_url": "mysql://shop:hunter2@db/shop"}, "must look like postgresql://"),
        ({"database_url": "postgresql://shop:a@hunter2@db/shop"}, "Percent-encode"),
        ({"database_url": "postgresql://shop:1/hunter2@db/shop"}, "Percent-encode"),
        ({"database_connections": "many"}, "LAPSE_DATABASE_CONNECTIONS: should be a valid int"),
        ({"http_port": "70000"}, "LAPSE_HTTP_PORT: should be less than or equal to 65535"),
        ({"drain": "25"}, "Write a number with its unit"),
        ({"lease": "1s"}, "LAPSE_LEASE: must be at least 2s"),
        ({"namespace": "my shop"}, "is not a namespace"),
        ({"namspace": "staging"}, "Did you mean LAPSE_NAMESPACE?"),
        ({"kafka_broker": "kafka:9092"}, "Did you mean LAPSE_KAFKA_BROKERS?"),
        ({"kafka_brokers": "SASL_SSL://kafka:9092"}, "LAPSE_KAFKA_SECURITY_PROTOCOL"),
        ({"kafka_brokers": "kafka:99999"}, "must be host:port"),
        ({"kafka_password": "hunter2"}, "LAPSE_KAFKA_USERNAME: is required for SASL_SSL"),
        ({"kafka_password": "hunter2", "kafka_security_protocol": "ssl"}, "would be ignored"),
        ({"kafka_sasl_mechanism": "oauthbearer"}, "LAPSE_KAFKA_OAUTH_TOKEN_URL: is required"),
        ({"kafka_oauth_token_url": "http://issuer/token"}, "must start with https://"),
        ({"kafka_oauth_function": "a:b", "kafka_password": "hunter2"}, "would be ignored"),
        ({"kafka_oauth_extensions": "pool"}, "must be name=value"),
        ({"schema_registry_url": "https://key:a/hunter2@registry"}, "must be one URL"),
        ({"database_url": "host=db password='hunter2"}, "must look like postgresql://"),
        ({"database_url": f"{URL}?gssencmode=require"}, "GSSAPI"),
        ({"kafka_ca_file": "missing.pem"}, "LAPSE_KAFKA_CA_FILE: Path does not point to a file"),
        ({"api_token_file": "hunter2"}, "LAPSE_API_TOKEN_FILE: names a file that cannot be read"),
        ({"api_token_file": os.devnull}, "names an empty file"),
        ({"database_url_file": __file__}, "LAPSE_DATABASE_URL: "),
        ({"api_token": "hunter2", "api_token_file": __file__}, "Keep one"),
    ],
)
def test_a_bad_setting_is_named_with_its_cure_and_without_the_secret(load, variables, expected):
    with pytest.raises(Invalid) as refusal:
        load(**variables)
    assert expected in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_all_mistakes_are_reported_at_once(load):
    with pytest.raises(Invalid) as refusal:
        load(lease="soon", log_level="loud", database_url="", database_url_file="missing")
    fields = {mistake.field for mistake in refusal.value.mistakes}
    assert fields == {"LAPSE_LEASE", "LAPSE_LOG_LEVEL", "LAPSE_DATABASE_URL_FILE"}


@pytest.mark.parametrize("scheme", ["postgres", "jdbc:postgresql", " PostgreSQL+asyncpg"])
def test_other_spellings_mean_the_same(load, scheme):
    written = load(
        database_url=URL.replace("postgresql", scheme) + "\r",
        kafka_brokers=" a:1, [::1]:2 b ",
        kafka_sasl_mechanism="SCRAM-SHA-256",
        log_level="INFO\r",
        webhook_secret="belongs to a definition",
    )
    assert written == load(kafka_brokers="a:1,[::1]:2,b", kafka_sasl_mechanism="scram-sha-256")


def test_every_secret_can_come_from_a_file_as_an_editor_saves_it(load, tmp_path):
    values = dict.fromkeys(SECRETS, "hunter2" * 5) | {"database_url": URL}
    values["schema_registry_url"] = "https://key:hunter2@registry"
    for name, value in values.items():
        (tmp_path / name).write_bytes(f"\ufeff{value}\r\n".encode())
    client = {"kafka_oauth_client_id": "lapse", "kafka_oauth_token_url": "https://issuer"}
    for unused, login_fields in [
        ("kafka_oauth_client_secret", {"kafka_username": "lapse"}),
        ("kafka_password", client),
    ]:
        files = {f"{name}_file": tmp_path / name for name in SECRETS if name != unused}
        settings = load(database_url="", **login_fields, **files)
        assert settings == load(**login_fields, **values | {unused: ""})
        assert "hunter2" not in repr(settings)


SYSTEM = {"sslmode": "verify-full", "sslrootcert": "system"}


@pytest.mark.parametrize(
    ("prefix", "query", "meaning"),
    [
        ("", "ssl=true", {"sslmode": "require"}),
        ("", "ssl=require&sslmode=prefer", {"sslmode": "require"}),
        ("", "ssl=false&sslmode=REQUIRE", {"sslmode": "require"}),
        ("", "ssl=verify-full&sslrootcert=ca", {"sslmode": "verify-full", "sslrootcert": "ca"}),
        ("", "sslrootcert=system", SYSTEM),
        ("", "sslmode=require&channel_binding=require", SYSTEM),
        ("", "channel_binding=prefer&keepalives=1&application_name=shop", {}),
        ("jdbc:", "ssl=true", SYSTEM),
        ("jdbc:", "ssl=true&sslmode=require&reWriteBatchedInserts=true", {"sslmode": "require"}),
        ("jdbc:", "ssl&sslfactory=org.postgresql.ssl.NonValidatingFactory", {"sslmode": "require"}),
        ("jdbc:", "connectTimeout=9&password=a@b", {"connect_timeout": "9", "password": "a@b"}),
    ],
)
def test_a_pasted_url_asks_for_no_less_security(load, prefix, query, meaning):
    url = load(database_url=f"{prefix}{URL}?{query}").database_url.get_secret_value()
    assert dict(parse_qsl(urlsplit(url).query)) == meaning


async def test_pasted_urls_connect_unless_they_ask_for_tls_that_the_server_lacks(
    load, postgres_url
):
    parts = urlsplit(postgres_url)
    place, user = f"{parts.hostname}:{parts.port}{parts.path}", f"user={parts.username}"
    password = f"password={parts.password or ''}"
    for url in (
        f"psql '{postgres_url}?connect_timeout=20'",
        f"jdbc:postgresql://{place}?{user}&{password}&currentSchema=shop&ApplicationName=shop"
        "&targetServerType=primary",
        f"host={parts.hostname} port={parts.port} dbname={parts.path[1:]} {user} {password}",
    ):
        await (await connect(load(database_url=url), "test", 0)).close()
    for query in "ssl=true", "ssl=require", "sslrootcert=system", "channel_binding=require":
        with pytest.raises(ConnectionError, match="rejected SSL"):
            await connect(load(database_url=f"{postgres_url}?{query}"), "test", 0)


def test_a_password_or_a_certificate_turns_tls_on(load):
    assert load().kafka_protocol() == "plaintext"
    assert load(kafka_username="lapse", kafka_password="x").kafka_protocol() == "sasl_ssl"
    assert load(kafka_ca_file=__file__).kafka_protocol() == "ssl"


@pytest.mark.parametrize("field", ["kafka_ca_file", "kafka_cert_file"])
def test_a_certificate_that_is_not_pem_is_refused(load, field):
    with pytest.raises(Invalid, match=f"{variable(field)}: must be a readable .*PEM"):
        login.options(load(**{field: __file__}))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("sslmode=yes", "sslmode that is not one of"),
        ("sslmode=verify-full", "Add sslrootcert=FILE"),
        ("sslmode=verify-full&sslrootcert=missing.pem", "file that does not exist"),
        ("pgbouncer=true", 'parameter "pgbouncer". Remove it'),
    ],
)
async def test_a_bad_option_in_the_url_is_named(load, postgres_url, query, expected):
    with pytest.raises(Invalid, match=expected):
        await connect(load(database_url=f"{postgres_url}?{query}"), "test", 0)


def test_the_docs_list_every_setting_and_no_other():
    page = (ROOT / "docs/operating.md").read_text()
    listed = re.findall(r"^\| `(LAPSE_\w+)`", page, re.M)
    assert sorted(listed) == sorted(map(variable, Settings.model_fields))


def test_importing_lapse_loads_no_web_command_line_or_kafka_library():
    loaded = run(sys.executable, "-c", "import sys, lapse; print(*sys.modules)").split()
    heavy = {"aiohttp", "aiokafka", "click", "fastapi", "jinja2", "rich", "starlette", "typer"}
    assert "lapse" in loaded
    assert not {*heavy, "uvicorn"}.intersection(loaded)
