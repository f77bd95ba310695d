"""Whom Lapse trusts to be Kafka, or one of the services that stand beside it."""

import ssl
from functools import cache

from lapse_schemas.errors import Invalid, Mistake
from lapse_schemas.settings import Settings, revealed


def for_brokers(settings: Settings) -> ssl.SSLContext:
    has_own_authority = settings.kafka_ca_file is not None
    # Unlike the default context, this one starts without the system's authorities.
    bare = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = _trusting_ca_file(
        settings, bare if has_own_authority else ssl.create_default_context()
    )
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


@cache
def for_https(settings: Settings) -> ssl.SSLContext:
    """A token issuer or a schema registry may have a public certificate, or one like Kafka's."""
    return _trusting_ca_file(settings, ssl.create_default_context())


def _trusting_ca_file(settings: Settings, context: ssl.SSLContext) -> ssl.SSLContext:
    if settings.kafka_ca_file:
        # Python turns this on. It refuses an authority without a key usage extension, which
        # is what `openssl req -x509` makes, and which Java and librdkafka accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            context.load_verify_locations(settings.kafka_ca_file)
        except OSError:
            cure = "must be a readable file of PEM certificates. Convert a JKS or PKCS #12 store."
            raise Invalid(Mistake("", "LAPSE_KAFKA_CA_FILE", cure)) from None
    return context
