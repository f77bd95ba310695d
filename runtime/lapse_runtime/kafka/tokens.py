"""Tokens for SASL OAUTHBEARER: from an issuer, by client credentials, or from the user's code."""

import asyncio
import inspect
import os
import sys
import time
from functools import cache
from pkgutil import resolve_name
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaError

from lapse_runtime.kafka import https
from lapse_schemas.errors import Invalid, Mistake
from lapse_schemas.settings import Settings, revealed

TIMEOUT = 8.0
RENEW_AFTER = 0.8  # of a token's life


class NoToken(KafkaError):  # type: ignore[misc]
    """A KafkaError, so that aiokafka takes it for a failed connection and tries again."""


class CredentialsRefused(NoToken):
    """Waiting will not help."""


class _Reply(msgspec.Struct):
    access_token: str = ""
    expires_in: float = 60
    error: str = ""


class _Provider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def extensions(self) -> dict[str, str]:
        return self._settings.oauth_extensions()


class _FromIssuer(_Provider):
    _token = ""
    _renew_at = _expires_at = 0.0

    async def token(self) -> str:
        if (now := time.monotonic()) >= self._renew_at:
            try:
                reply = await self._ask()
            except NoToken:
                if time.monotonic() >= self._expires_at:
                    raise
            else:
                self._token, self._expires_at = reply.access_token, now + reply.expires_in
                self._renew_at = now + RENEW_AFTER * reply.expires_in
        return self._token

    async def _ask(self) -> _Reply:
        settings = self._settings
        # Form-encoded, as RFC 6749 says in 2.3.1.
        client_id = quote_plus(settings.kafka_oauth_client_id or "")
        secret = quote_plus(revealed(settings.kafka_oauth_client_secret) or "")
        scope = {"scope": settings.kafka_oauth_scope} if settings.kafka_oauth_scope else {}
        url, form = str(settings.kafka_oauth_token_url), {"grant_type": "client_credentials"}
        try:
            status, body = await https.request(settings, url, (client_id, secret), form | scope)
        except https.Unreachable as error:
            raise NoToken(f"the token issuer {error}") from None
        try:
            reply = msgspec.json.decode(body, type=_Reply, strict=False)
        except msgspec.DecodeError, RecursionError, UnicodeError:
            reply = _Reply()
        if status == 200 and reply.access_token:
            return reply
        failure = CredentialsRefused if status in {400, 401, 403} else NoToken
        raise failure(f"the token issuer answered {status} {reply.error:.60}".strip())


class _FromFunction(_Provider):
    """It is called for each new connection, and keeps a token for longer if it wants to."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if os.getcwd() not in sys.path:  # as for LAPSE_APP
            sys.path.append(os.getcwd())
        try:
            self._function = resolve_name(settings.kafka_oauth_function or "")
        except (ImportError, AttributeError, ValueError) as error:
            cure = f"cannot be loaded: {error}. Write module:function."
            raise Invalid(Mistake("", "LAPSE_KAFKA_OAUTH_FUNCTION", cure)) from None

    async def token(self) -> str:
        try:
            async with asyncio.timeout(TIMEOUT):
                result = await asyncio.to_thread(self._function)
                result = await result if inspect.isawaitable(result) else result
        except Exception as error:  # whose text may quote a secret
            raise NoToken(f"LAPSE_KAFKA_OAUTH_FUNCTION raised {type(error).__name__}") from None
        match result:
            case str(token) | (str(token), _) if token:  # MSK's signer adds the expiry
                return token
        raise CredentialsRefused("LAPSE_KAFKA_OAUTH_FUNCTION must return the token, as text")


@cache
def provider(settings: Settings) -> AbstractTokenProvider:
    """One for the process, so that its clients share a token."""
    return (_FromFunction if settings.kafka_oauth_function else _FromIssuer)(settings)
