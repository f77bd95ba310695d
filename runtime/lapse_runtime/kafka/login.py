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

from lapse_runtime.postgres import errors
from lapse_schemas.errors import Invalid, Mistake, Unavailable
from lapse_schemas.settings import Settings, revealed

_CURES = {
    ssl.SSLCertVerificationError: (
        "Name the brokers as their certificates do, and set LAPSE_KAFKA_CA_FILE to their authority."
    ),
    SaslAuthenticationFailed: "Check LAPSE_KAFKA_USERNAME and LAPSE_KAFKA_PASSWORD.",
    UnsupportedSaslMechanismError: "Set LAPSE_KAFKA_SASL_MECHANISM to one that the brokers offer.",
}


def options(settings: Settings) -> dict[str, Any]:
    protocol = settings.kafka_protocol()
    return {
        "security_protocol": protocol.upper(),
        "ssl_context": _tls(settings) if protocol.endswith("ssl") else None,
        "sasl_mechanism": settings.kafka_sasl_mechanism.upper(),
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": revealed(settings.kafka_password),
    }


def _tls(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
    except OSError:
        cure = "must be a readable file of PEM certificates. Convert a JKS or PKCS #12 store."
        raise Invalid(Mistake("", "LAPSE_KAFKA_CA_FILE", cure)) from None
    if settings.kafka_cert_file:
        # Without any password, OpenSSL would ask for one on the terminal.
        password = revealed(settings.kafka_key_password) or ""
        try:
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file, password)
        except OSError:
            cure = (
                "must be a readable PEM certificate, with its key in the same file or in "
                "LAPSE_KAFKA_KEY_FILE. An encrypted key needs LAPSE_KAFKA_KEY_PASSWORD."
            )
            raise Invalid(Mistake("", "LAPSE_KAFKA_CERT_FILE", cure)) from None
    return context


async def why_unreachable(settings: Settings) -> Exception:
    """aiokafka says only that it cannot bootstrap, so this tries a broker itself.

    The result is Unavailable if waiting will not help.
    """
    host, port, _ = collect_hosts(settings.brokers(), randomize=False)[0]
    problem = "it did not answer at first"
    try:
        connection = await create_conn(host, port, request_timeout_ms=3_000, **options(settings))
        try:
            await connection.send(MetadataRequest([]))
        finally:
            connection.close()
    except (OSError, KafkaError) as error:
        problem = errors.error_text(error).rstrip(".")
        if cure := _CURES.get(type(error)):
            return Unavailable(f"Cannot log in to Kafka at {host}:{port}: {problem}. {cure}")
        if isinstance(error, KafkaError | ssl.SSLError | ConnectionResetError):
            problem = (
                f"it hung up on a client that spoke {settings.kafka_protocol().upper()}. Check "
                "LAPSE_KAFKA_SECURITY_PROTOCOL, and whether it wants LAPSE_KAFKA_CERT_FILE"
            )
    unreachable: Exception = KafkaConnectionError(f"{host}:{port}: {problem}")
    return unreachable
