"""Requests to the services that stand beside Kafka: a token issuer and a schema registry."""

import asyncio
from base64 import b64encode
from collections.abc import Mapping

lazy import aiohttp  # slow to import

from lapse_runtime.kafka import tls
from lapse_schemas.settings import Settings

TIMEOUT = 8.0
REPLY_BYTES = 8 * 2**20


class Unreachable(Exception):
    """Its text is safe to show. A library's may quote the URL, and so a password."""


async def request(
    settings: Settings,
    url: str,
    login: tuple[str, str] | None,
    form: Mapping[str, str] | None = None,
) -> tuple[int, bytes]:
    """GET, or POST a form. Return the reply's status and body."""
    basic = login and b64encode(":".join(login).encode()).decode()
    try:
        async with (
            asyncio.timeout(TIMEOUT),
            aiohttp.ClientSession() as session,
            session.request(
                "POST" if form else "GET",
                url,
                data=form,
                headers={"authorization": f"Basic {basic}"} if basic else {},
                ssl=tls.for_https(settings),
                allow_redirects=False,
            ) as response,
        ):
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > REPLY_BYTES:
                    raise Unreachable(f"answered with over {REPLY_BYTES // 2**20} MB")
            return response.status, bytes(body)
    except aiohttp.ClientConnectorCertificateError:
        cure = "has a certificate that is not trusted; add its authority to LAPSE_KAFKA_CA_FILE"
        raise Unreachable(cure) from None
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise Unreachable(f"cannot be reached ({type(error).__name__})") from None
