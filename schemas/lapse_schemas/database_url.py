"""Database URLs as they are pasted from JDBC, SQLAlchemy, libpq or a host's dashboard.

Each becomes a libpq URL that asks for no less security than it did.
"""

import re
import shlex
from urllib.parse import quote

_MODES = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]  # weakest first
_RENAMED = {
    "connecttimeout": "connect_timeout",
    "logintimeout": "connect_timeout",
    "timeout": "connect_timeout",
    "currentschema": "search_path",
    "channelbinding": "channel_binding",
    "requiressl": "ssl",
}
# These tune another driver, or set what Lapse sets itself.
_IGNORED = re.compile(
    r"(fallback_)?application_?name|keepalives\w*|tcp_user_timeout|tcpkeepalive|sockettimeout"
    r"|(prepared_)?statement_cache_size|preparethreshold|preparedstatementcache\w+|stringtype"
    r"|rewritebatchedinserts|defaultrowfetchsize|assumeminserverversion|sslcompression|sslsni"
    r"|load_?balance_?hosts"
)
_EXAMPLE = "must look like postgresql://user:password@host:5432/database."


def normalise(written: str) -> str:
    """Raises ValueError, whose text never quotes the URL."""
    text = re.sub(r"""^(?:psql\s+)?(['"])(.*)\1$""", r"\2", written.strip())
    if match := re.fullmatch(r"(?i)(jdbc:)?postgres(?:ql)?(?:\+\w+)?://(.*)", text):
        # Part of such a password would be taken for the host, and be sent to a name server.
        if re.match(r"[^?]*[@/#][^?]*@", match[2]):
            raise ValueError("has @, / or # in its password. Percent-encode them: %40, %2F, %23.")
        place, _, query = match[2].partition("?")
        pairs = [pair for pair in query.split("&") if pair]
    else:
        place, pairs = "", _keywords(text)
    if not all("=" in pair or pair == "ssl" for pair in pairs):
        raise ValueError("cannot be read. Percent-encode any of @ : / ? # & in its password.")
    options = _translate(pairs)
    _settle_tls(options, is_jdbc=bool(match and match[1]))
    query = "&".join(f"{name}={value}" for name, value in options.items())
    return f"postgresql://{place}?{query}" if query else f"postgresql://{place}"


def _keywords(text: str) -> list[str]:
    """libpq's other form, `host=db dbname=shop`."""
    try:
        words = [word.partition("=") for word in shlex.split(text)]
    except ValueError:
        words = []
    if not words or not all(equals and name.isidentifier() for name, equals, _ in words):
        raise ValueError(_EXAMPLE)
    return [f"{name}={quote(value, safe='')}" for name, _, value in words]


def _translate(pairs: list[str]) -> dict[str, str]:
    """The values stay percent-encoded."""
    options = {}
    for name, _, value in (pair.partition("=") for pair in pairs):
        name = _RENAMED.get(name.lower(), name.lower())
        if name == "targetservertype":  # Lapse writes, so only a primary will do
            options["target_session_attrs"] = "primary"
        elif name == "gssencmode":
            if value.lower() == "require":
                raise ValueError("asks for GSSAPI encryption, which Lapse lacks. Use sslmode.")
        elif not _IGNORED.fullmatch(name):
            options[name] = value
    if not re.fullmatch(r"\d{1,6}(\.\d+)?", options.get("connect_timeout", "0")):
        raise ValueError("has a connect_timeout that is not a number of seconds.")
    return options


def _settle_tls(options: dict[str, str], *, is_jdbc: bool) -> None:
    modes = [options["sslmode"].lower()] if "sslmode" in options else []
    factory = options.pop("sslfactory", "")
    has_no_authority = "sslrootcert" not in options
    match options.pop("ssl", "false").lower():
        case "false" | "0":
            pass
        case "true" | "1" | "":
            # To JDBC it means verify-full, and to libpq, require.
            verifies = is_jdbc and not modes and not factory.endswith("NonValidatingFactory")
            modes.append("verify-full" if verifies else "require")
            if verifies and has_no_authority:
                options["sslrootcert"] = "system"
        case mode:  # as SQLAlchemy passes it to asyncpg
            modes.append(mode)
    # Channel binding proves who the server is. asyncpg lacks it, so the certificate must.
    binds_channel = options.pop("channel_binding", "").lower() == "require"
    if has_no_authority and (binds_channel or factory.endswith("DefaultJavaSSLFactory")):
        options["sslrootcert"] = "system"
    if binds_channel or options.get("sslrootcert") == "system":  # libpq insists on the latter too
        modes.append("verify-full")
    if not set(modes) <= set(_MODES):
        raise ValueError(f"has an sslmode that is not one of {', '.join(_MODES)}.")
    if modes:
        options["sslmode"] = max(modes, key=_MODES.index)
