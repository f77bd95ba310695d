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

from lapse_schemas import namespace as namespaces
from lapse_schemas.errors import Invalid, Mistake
from lapse_schemas.units import Duration, PositiveDuration
from lapse_schemas.validation import LowerCase, describe

# Each may instead be in the file that LAPSE_<NAME>_FILE names.
SECRETS = ("database_url", "database_password", "kafka_password", "kafka_key_password", "api_token")

KafkaProtocol = Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]
SaslMechanism = Literal["scram-sha-512", "scram-sha-256", "plain"]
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
    kafka_sasl_mechanism: Annotated[SaslMechanism, LowerCase] = "scram-sha-512"
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_ca_file: FilePath | None = None
    kafka_cert_file: FilePath | None = None
    kafka_key_file: FilePath | None = None
    kafka_key_password: SecretStr | None = None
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
        written = url.get_secret_value().strip()
        if not (match := re.fullmatch(r"(?i)(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://(.*)", written)):
            raise ValueError("must look like postgresql://user:password@host:5432/database.")
        # Part of such a password would be taken for the host, and be sent to a name server.
        if re.match(r"[^?]*[@/#][^?]*@", match[1]):
            raise ValueError("has @, / or # in its password. Percent-encode them: %40, %2F, %23.")
        return SecretStr(f"postgresql://{match[1]}")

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
        for field in ("kafka_username", "kafka_password"):
            if protocol.startswith("sasl") and not getattr(self, field):
                yield field, f"is required for {protocol.upper()}."
            if not protocol.startswith("sasl") and getattr(self, field):
                yield field, f"would be ignored by {protocol.upper()}. Use SASL_SSL."
        for field in ("kafka_ca_file", "kafka_cert_file"):
            if not protocol.endswith("ssl") and getattr(self, field):
                yield field, f"would be ignored by {protocol.upper()}. Use SSL or SASL_SSL."
        if self.kafka_key_file and not self.kafka_cert_file:
            yield "kafka_cert_file", "is required with LAPSE_KAFKA_KEY_FILE."

    def kafka_protocol(self) -> KafkaProtocol:
        """Unless told otherwise, a password or a certificate means TLS."""
        if self.kafka_security_protocol:
            return self.kafka_security_protocol
        if self.kafka_username or self.kafka_password:
            return "sasl_ssl"
        return "ssl" if self.kafka_ca_file or self.kafka_cert_file else "plaintext"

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
