"""Settings, read from `LAPSE_*` environment variables."""

import os
import re
from collections.abc import Iterator
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, FilePath, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from lapse_schemas import database_url as database_urls
from lapse_schemas import namespace as namespaces
from lapse_schemas.errors import Invalid, Mistake
from lapse_schemas.units import Duration, PositiveDuration
from lapse_schemas.validation import LowerCase, describe

# Each may instead be in the file that LAPSE_<NAME>_FILE names.
SECRETS = (
    "database_url",
    "database_password",
    "kafka_password",
    "kafka_key_password",
    "kafka_oauth_client_secret",
    "schema_registry_url",
    "schema_registry_password",
    "api_token",
)

KafkaProtocol = Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]
SaslMechanism = Literal["scram-sha-512", "scram-sha-256", "plain", "oauthbearer"]
_CLIENT_CREDENTIALS = (
    "kafka_oauth_token_url",
    "kafka_oauth_client_id",
    "kafka_oauth_client_secret",
)
_EXTENSION = re.compile(r"\s*[A-Za-z]+=[ -~]+")
_BROKER = re.compile(r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?")


def variable(field: str) -> str:
    return f"LAPSE_{field.upper()}"


def revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="LAPSE_", env_ignore_empty=True, str_strip_whitespace=True, frozen=True
    )

    database_url: SecretStr
    database_password: SecretStr | None = None
    database_connections: int = Field(20, ge=4, le=1000)
    kafka_brokers: str | None = None
    kafka_partitions: int = Field(12, ge=1, le=1000)
    kafka_replication: int | None = Field(None, ge=1, le=32)
    kafka_security_protocol: Annotated[KafkaProtocol | None, LowerCase] = None
    kafka_sasl_mechanism: Annotated[SaslMechanism | None, LowerCase] = None
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_oauth_token_url: str | None = None
    kafka_oauth_client_id: str | None = None
    kafka_oauth_client_secret: SecretStr | None = None
    kafka_oauth_scope: str | None = None
    kafka_oauth_extensions: str | None = None
    kafka_oauth_function: str | None = None
    kafka_ca_file: FilePath | None = None
    kafka_cert_file: FilePath | None = None
    kafka_key_file: FilePath | None = None
    kafka_key_password: SecretStr | None = None
    schema_registry_url: SecretStr | None = None
    schema_registry_username: str | None = None
    schema_registry_password: SecretStr | None = None
    namespace: Annotated[str, AfterValidator(namespaces.check_namespace)] = namespaces.DEFAULT
    app: str | None = None
    http_host: str = "127.0.0.1"
    http_port: int | None = Field(None, ge=0, le=65535)
    api_token: SecretStr | None = None
    history_retention: PositiveDuration = timedelta(days=7)
    event_memory: PositiveDuration = timedelta(days=7)
    lease: PositiveDuration = timedelta(seconds=7)
    drain: Duration = timedelta(seconds=25)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], LowerCase] = "info"
    log_format: Annotated[Literal["auto", "json", "text"], LowerCase] = "auto"

    @field_validator("database_url")
    @classmethod
    def _is_postgresql(cls, url: SecretStr) -> SecretStr:
        return SecretStr(database_urls.normalise(url.get_secret_value()))

    @field_validator("kafka_oauth_token_url")
    @classmethod
    def _hides_the_secret(cls, url: str | None) -> str | None:
        if url and not re.match(
            r"(?i)https://[^/]|http://(localhost|127\.0\.0\.1|\[::1\])[:/]", url
        ):
            raise ValueError("must start with https://, since the client's secret is sent to it.")
        return url

    @field_validator("kafka_oauth_extensions")
    @classmethod
    def _are_pairs(cls, pairs: str | None) -> str | None:
        if pairs and not all(map(_EXTENSION.fullmatch, pairs.split(","))):
            raise ValueError("must be name=value, with commas between pairs.")
        return pairs

    @field_validator("schema_registry_url")
    @classmethod
    def _is_http(cls, url: SecretStr | None) -> SecretStr | None:
        written = (revealed(url) or "").strip().rstrip("/")
        if url and not re.fullmatch(r"(?i)https?://([^/@]+@)?[^/@,\s]+(/[^@,\s]*)?", written):
            raise ValueError(
                "must be one URL, such as https://registry:8081. A login goes in "
                "LAPSE_SCHEMA_REGISTRY_USERNAME and LAPSE_SCHEMA_REGISTRY_PASSWORD."
            )
        return url and SecretStr(written)

    @field_validator("kafka_brokers")
    @classmethod
    def _are_addresses(cls, brokers: str | None) -> str | None:
        addresses = (brokers or "").replace(",", " ").split()
        for address in addresses:
            if not (match := _BROKER.fullmatch(address)) or int(match[1] or 0) > 65535:
                raise ValueError(
                    "must be host:port, with commas between brokers. A protocol goes in "
                    "LAPSE_KAFKA_SECURITY_PROTOCOL."
                )
        return ",".join(addresses) or None

    @field_validator("lease")
    @classmethod
    def _outlasts_a_few_heartbeats(cls, lease: timedelta) -> timedelta:
        if lease < timedelta(seconds=2):
            raise ValueError("must be at least 2s.")
        return lease

    @classmethod
    def load(cls) -> Self:
        """Read the environment, and report every mistake in it at once."""
        given = {name.upper(): value for name, value in os.environ.items() if value}
        from_files: dict[str, Any] = {}
        mistakes = dict(cls._misspelt(given))
        for field in SECRETS:
            if path := given.get(variable(f"{field}_file")):
                if variable(field) in given:
                    mistakes[field] = f"is set, and so is {variable(field)}_FILE. Keep one."
                try:
                    from_files[field] = _read_secret(Path(path.strip()))
                except ValueError as error:
                    mistakes[f"{field}_file"] = str(error)
        try:
            settings = cls(**from_files)
            mistakes.update(settings._contradictions())
        except ValidationError as error:
            mistakes.update(
                found for found in describe(error, cls) if f"{found[0]}_file" not in mistakes
            )
        if mistakes:
            raise Invalid(*(Mistake("", variable(field), text) for field, text in mistakes.items()))
        return settings

    @classmethod
    def _misspelt(cls, given: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Near misses only: definitions and platforms may have LAPSE_* variables of their own."""
        known = {*cls.model_fields, *(f"{field}_file" for field in SECRETS)}
        written = {name[6:].lower() for name in given if name.startswith("LAPSE_")}
        for field in sorted(written - known):
            if close := get_close_matches(field, known - written, n=1, cutoff=0.88):
                yield field, f"is not a setting. Did you mean {variable(close[0])}?"

    def _contradictions(self) -> Iterator[tuple[str, str]]:
        protocol = self.kafka_protocol()
        mechanism = self.kafka_mechanism()
        needed: tuple[str, ...] = ("kafka_username", "kafka_password")
        logins = (*needed, *_CLIENT_CREDENTIALS, "kafka_oauth_function")
        if mechanism == "oauthbearer":
            needed = ("kafka_oauth_function",) if self.kafka_oauth_function else _CLIENT_CREDENTIALS
        for field in logins:
            if not protocol.startswith("sasl"):
                if getattr(self, field):
                    yield field, f"would be ignored by {protocol.upper()}. Use SASL_SSL."
            elif field in needed and not getattr(self, field):
                yield field, f"is required for {protocol.upper()} with {mechanism.upper()}."
            elif field not in needed and getattr(self, field):
                yield field, f"would be ignored, since the login is by {variable(needed[0])}."
        for field in ("kafka_ca_file", "kafka_cert_file"):
            if not protocol.endswith("ssl") and getattr(self, field):
                yield field, f"would be ignored by {protocol.upper()}. Use SSL or SASL_SSL."
        if self.kafka_key_file and not self.kafka_cert_file:
            yield "kafka_cert_file", "is required with LAPSE_KAFKA_KEY_FILE."

    def kafka_protocol(self) -> KafkaProtocol:
        """Unless told otherwise, a password or a certificate means TLS."""
        if self.kafka_security_protocol:
            return self.kafka_security_protocol
        if self.kafka_username or self.kafka_password or self.kafka_mechanism() == "oauthbearer":
            return "sasl_ssl"
        return "ssl" if self.kafka_ca_file or self.kafka_cert_file else "plaintext"

    def kafka_mechanism(self) -> SaslMechanism:
        has_tokens = any(
            getattr(self, field) for field in (*_CLIENT_CREDENTIALS, "kafka_oauth_function")
        )
        return self.kafka_sasl_mechanism or ("oauthbearer" if has_tokens else "scram-sha-512")

    def oauth_extensions(self) -> dict[str, str]:
        pairs = filter(None, (self.kafka_oauth_extensions or "").split(","))
        return dict(pair.strip().split("=", 1) for pair in pairs)

    def brokers(self) -> list[str]:
        if not self.kafka_brokers:
            raise Invalid(
                Mistake(
                    "",
                    "LAPSE_KAFKA_BROKERS",
                    "is required, as host:port. To run without Kafka, use `lapse standalone`.",
                )
            )
        return self.kafka_brokers.split(",")

    def topic(self, name: Literal["deadlines", "commands", "dead-letters"]) -> str:
        return f"{self.namespace}.{name}"


def _read_secret(file: Path) -> str:
    try:
        secret = file.read_text("utf-8-sig").strip()
    except OSError as error:
        # The path is left out: it may be the secret itself, put in the wrong variable.
        raise ValueError(f"names a file that cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise ValueError("names a file that is not UTF-8 text.") from None
    if not secret:
        raise ValueError("names an empty file.")
    return secret
