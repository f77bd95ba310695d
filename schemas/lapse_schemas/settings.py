"""Settings, read from `LAPSE_*` environment variables."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from lapse_schemas import namespace as namespaces
from lapse_schemas.errors import Invalid, Mistake
from lapse_schemas.units import Duration, PositiveDuration
from lapse_schemas.validation import LowerCase, describe


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="LAPSE_", env_ignore_empty=True, str_strip_whitespace=True, frozen=True
    )

    database_url: SecretStr
    database_connections: int = Field(20, ge=4, le=1000)
    kafka_brokers: str | None = None
    kafka_partitions: int = Field(12, ge=1, le=1000)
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
        text = url.get_secret_value().strip().removeprefix("jdbc:")
        if not text.startswith(("postgresql://", "postgres://")):
            raise ValueError("must look like postgresql://user:password@host:5432/database.")
        return SecretStr(text)

    @field_validator("lease")
    @classmethod
    def _outlasts_a_few_heartbeats(cls, lease: timedelta) -> timedelta:
        if lease < timedelta(seconds=2):
            raise ValueError("must be at least 2s.")
        return lease

    @classmethod
    def load(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            raise Invalid(
                *(
                    Mistake("", f"LAPSE_{field.upper()}", message)
                    for field, message in describe(error, cls)
                )
            ) from None

    def brokers(self) -> list[str]:
        if not self.kafka_brokers:
            raise Invalid(
                Mistake(
                    "",
                    "LAPSE_KAFKA_BROKERS",
                    "is required, as host:port. To run without Kafka, use `lapse standalone`.",
                )
            )
        return self.kafka_brokers.replace(",", " ").split()

    def topic(self, name: Literal["deadlines", "commands", "dead-letters"]) -> str:
        return f"{self.namespace}.{name}"
