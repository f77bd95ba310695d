"""How Lapse proves itself to Kafka, and what to tell the user when that fails."""

import ssl
from typing import Any

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.metadata import MetadataRequest

from lapse_runtime.kafka import tls, tokens
from lapse_runtime.postgres import errors
from lapse_schemas.errors import Unavailable
from lapse_schemas.settings import Settings, revealed

_CURES = {
    ssl.SSLCertVerificationError: (
        "Name the brokers as their certificates do, and set LAPSE_KAFKA_CA_FILE to their authority."
    ),
    SaslAuthenticationFailed: "Check LAPSE_KAFKA_USERNAME and LAPSE_KAFKA_PASSWORD.",
    UnsupportedSaslMechanismError: "Set LAPSE_KAFKA_SASL_MECHANISM to one that the brokers offer.",
    tokens.CredentialsRefused: "Check the LAPSE_KAFKA_OAUTH_* settings.",
}


def options(settings: Settings) -> dict[str, Any]:
    protocol, mechanism = settings.kafka_protocol(), settings.kafka_mechanism()
    has_tokens = mechanism == "oauthbearer"
    return {
        "security_protocol": protocol.upper(),
        "ssl_context": tls.for_brokers(settings) if protocol.endswith("ssl") else None,
        "sasl_mechanism": mechanism.upper(),
        "sasl_oauth_token_provider": tokens.provider(settings) if has_tokens else None,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": revealed(settings.kafka_password),
    }


async def why_unreachable(settings: Settings) -> Exception:
    """aiokafka says only that it cannot bootstrap, so this tries a broker itself.

    The result is Unavailable if waiting will not help.
    """
    host, port, _ = collect_hosts(settings.brokers(), randomize=False)[0]
    problem = "it did not answer at first"
    try:
        connection = await create_conn(host, port, request_timeout_ms=3_000, **options(settings))
        try:
            brokers = (await connection.send(MetadataRequest([]))).brokers
        finally:
            connection.close()
        # aiokafka overlooks the refusal of a token, after which a broker answers with nothing.
        if not brokers and settings.kafka_mechanism() == "oauthbearer":
            raise tokens.CredentialsRefused("it does not accept the token")
    except (OSError, KafkaError) as error:
        problem = errors.error_text(error).rstrip(".")
        if cure := _CURES.get(type(error)):
            return Unavailable(f"Cannot log in to Kafka at {host}:{port}: {problem}. {cure}")
        hung_up = isinstance(error, KafkaError | ssl.SSLError | ConnectionResetError)
        if hung_up and not isinstance(error, tokens.NoToken):
            problem = (
                f"it hung up on a client that spoke {settings.kafka_protocol().upper()}. Check "
                "LAPSE_KAFKA_SECURITY_PROTOCOL, and whether it wants LAPSE_KAFKA_CERT_FILE"
            )
    unreachable: Exception = KafkaConnectionError(f"{host}:{port}: {problem}")
    return unreachable
