"""The effect that posts a firing to a URL, as Standard Webhooks describes."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import mktime_tz, parsedate_tz
from functools import cache, cached_property
from http import HTTPStatus

import aiohttp
import msgspec
from standardwebhooks import Webhook

from lapse_runtime import tracing
from lapse_runtime.fleet.heartbeat import VERSION
from lapse_runtime.store.claims import Claim
from lapse_schemas.definitions import Action
from lapse_schemas.definitions.endpoints import expand, signing_keys
from lapse_schemas.firing import GiveUp, RetryAfter
from lapse_schemas.messages import WebhookBody
from lapse_worker.effects import Outside

TIMEOUT = timedelta(seconds=15)
CONCURRENCY = 32
REPLY_BYTES = 64 * 1024
REPLY_SECONDS = 0.1


class WebhookFailed(Exception):
    """Its message never quotes the URL, a header or the reply: any of them may hold a secret."""


class Webhooks:
    """A worker's HTTP connections."""

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            # Each action has its own limit. A shared one would let a dead endpoint use it up.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            headers={"user-agent": f"Lapse/{VERSION}", "content-type": "application/json"},
        )

    async def aclose(self) -> None:
        await self._session.close()

    def effect(self, name: str, action: Action) -> Outside:
        endpoint = cache(lambda: _endpoint(action))  # later, so that a mistake fails an attempt

        async def run(claims: Sequence[Claim]) -> Sequence[object]:
            url, own_headers, signers = endpoint()
            body = _body(name, claims[0])
            headers = own_headers | _standard_headers(signers, claims[0].firing_id, body)
            if traceparent := tracing.outgoing_traceparent(claims[0]):
                headers["traceparent"] = traceparent
            return [await self._post(url, headers, body)]

        return Outside(run, CONCURRENCY, timeout=TIMEOUT)

    async def _post(self, url: str, headers: dict[str, str], body: bytes) -> Exception | None:
        try:
            reply = await self._session.post(url, data=body, headers=headers, allow_redirects=False)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return WebhookFailed(_without_secrets(error))
        async with reply:
            # The status has decided. The rest is read only so that the connection can be kept.
            if not reply.content.is_eof():
                with suppress(aiohttp.ClientError, OSError):
                    await asyncio.wait_for(reply.content.read(REPLY_BYTES), REPLY_SECONDS)
            return _verdict(reply.status, reply.headers.get("retry-after", ""))


def _body(action: str, claim: Claim) -> bytes:
    return msgspec.json.encode(
        WebhookBody(
            id=claim.firing_id,
            type=action,
            timestamp=claim.due_at,
            origin=claim.origin,
            source=claim.source,
            key=claim.key,
            data=msgspec.Raw(claim.payload),
        )
    )


def _endpoint(action: Action) -> tuple[str, dict[str, str], list[Webhook]]:
    """The URL, the user's headers and the signers, with each `${NAME}` filled in."""
    url = expand(action.webhook or "", os.environ).strip()
    headers = {
        name.lower(): expand(value, os.environ).strip() for name, value in action.headers.items()
    }
    keys = signing_keys(expand(action.secret, os.environ)) if action.secret else []
    return url, headers, list(map(Webhook, keys))


def _standard_headers(signers: list[Webhook], firing_id: str, body: bytes) -> dict[str, str]:
    now = datetime.now(UTC)
    headers = {"webhook-id": firing_id, "webhook-timestamp": str(int(now.timestamp()))}
    if signers:
        signatures = [signer.sign(firing_id, now, body.decode()) for signer in signers]
        headers["webhook-signature"] = " ".join(signatures)
    return headers


def _verdict(status: int, retry_after: str) -> Exception | None:
    if 200 <= status < 300:
        return None
    message = f"The endpoint answered {status}."
    if status == HTTPStatus.GONE:
        return GiveUp(message)
    if 300 <= status < 400:
        message += " Redirects are not followed: give `webhook` the final URL."
    seconds = _seconds_to_wait(retry_after)
    return RetryAfter(message, seconds) if seconds else WebhookFailed(message)


def _seconds_to_wait(retry_after: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return mktime_tz(date) - datetime.now(UTC).timestamp()
        return float(retry_after)
    return None


def _without_secrets(error: Exception) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return "The endpoint's TLS certificate is not trusted, or is for another host."
        case aiohttp.ClientSSLError():
            return "The TLS handshake failed."
        case aiohttp.ClientConnectorDNSError():
            return "The endpoint's host name was not found."
        case OSError(errno=int(number)):
            return f"The connection failed: {os.strerror(number)}."
        case ValueError() | aiohttp.NonHttpUrlClientError():
            return "The URL or a header is not valid once its ${NAME}s are filled in."
    return f"The endpoint gave no valid reply ({type(error).__name__})."
