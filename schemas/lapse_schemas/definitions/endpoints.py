"""Topics, URLs, headers and secrets, and the `${NAME}` references that the last three may hold."""

import base64
import re
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from lapse_schemas.definitions.base import Fields
from lapse_schemas.errors import LapseError

REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
HIDDEN = "***"
SHORTEST_KEY = 16


def expand(text: str, environment: Mapping[str, str]) -> str:
    if missing := [name for name in REFERENCE.findall(text) if not environment.get(name)]:
        raise LapseError(f"The environment variable {missing[0]} is not set in this process.")
    return REFERENCE.sub(lambda match: environment[match[1]], text)


def redacted(fields: Fields) -> Fields:
    """A definition's fields as they may be shown. A URL's path can be a secret too."""

    def hide(text: str) -> str:
        return text if REFERENCE.fullmatch(text) else HIDDEN

    shown = dict(fields)
    if url := fields.get("webhook"):
        origin = re.match(r"(\w+://)(?:[^/?#]*@)?([^/?#]*)", url)
        shown["webhook"] = f"{origin[1]}{origin[2]}/{HIDDEN}" if origin else hide(url)
    if "secret" in fields:
        shown["secret"] = hide(fields["secret"])
    if "headers" in fields:
        shown["headers"] = {name: hide(value) for name, value in fields["headers"].items()}
    return shown


def signing_keys(secret: str) -> list[bytes]:
    """The keys in a Standard Webhooks secret. While one replaces another, there are two."""
    try:
        encoded = [word.removeprefix("whsec_").rstrip("=") for word in secret.split()]
        keys = [base64.b64decode(key + "=" * (-len(key) % 4), validate=True) for key in encoded]
    except ValueError:
        keys = []
    if min(map(len, keys), default=0) < SHORTEST_KEY:
        raise ValueError(
            f"A secret must be whsec_ and at least {SHORTEST_KEY} bytes in base64. "
            'Make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return keys


def _check_secret(secret: str) -> str:
    if not REFERENCE.search(secret):
        signing_keys(secret)
    return secret


def _check_topic(topic: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic) or topic in {".", ".."}:
        raise ValueError(f"{topic!r:.60} is not a topic. Use letters, digits and . _ - only.")
    return topic


def _check_url(url: str) -> str:
    url = url.strip()
    if not REFERENCE.match(url):
        parts = urlsplit(REFERENCE.sub("1", url))
        if parts.scheme not in {"http", "https"} or not parts.hostname:
            raise ValueError("must be an http:// or https:// URL, or start with ${NAME}.")
    return url


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.isprintable():
            raise ValueError(f"{name!r:.60} must be a header's name, with a value on one line.")
    return headers


Topic = Annotated[str, AfterValidator(_check_topic)]
Url = Annotated[str, Field(max_length=4_000), AfterValidator(_check_url)]
Headers = Annotated[dict[str, str], Field(max_length=50), AfterValidator(_check_headers)]
Secret = Annotated[str, Field(max_length=1_000), AfterValidator(_check_secret)]
