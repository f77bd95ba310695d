"""Opening one connection to PostgreSQL, with the cure if its URL cannot be used."""

import ssl
from urllib.parse import quote

import asyncpg

from lapse_runtime.postgres import array_codecs
from lapse_schemas.errors import Invalid, Mistake
from lapse_schemas.settings import Settings, revealed

TIMEOUT = 5.0


async def connect(
    settings: Settings, name: str, cached_statements: int
) -> asyncpg.Connection[asyncpg.Record]:
    url, timeout = _for_asyncpg(settings.database_url.get_secret_value())
    try:
        connection = await asyncpg.connect(
            url,
            password=revealed(settings.database_password),
            timeout=timeout,
            statement_cache_size=cached_statements,
            max_cached_statement_lifetime=0,
            max_cacheable_statement_size=0,
            server_settings={"application_name": name},
        )
        array_codecs.register(connection)
        return connection
    except FileNotFoundError:
        if "ssl" not in settings.database_url.get_secret_value():
            raise  # the server's socket, which may yet appear
        cure = "names a sslrootcert, sslcert or sslkey file that does not exist."
    except asyncpg.UndefinedObjectError as error:
        cure = f"has an option that Lapse cannot use: {error.args[0]}. Remove it."
    except ValueError as error:
        if isinstance(error, OSError):
            raise
        # The parser's other messages may quote the password.
        if str(error).startswith("root certificate"):
            cure = "asks for the server to be verified. Add sslrootcert=FILE or sslrootcert=system."
        elif str(error).startswith("`sslmode`"):
            cure = f"{error.args[0]}."
        else:
            cure = "cannot be read. Percent-encode any of @ : / ? # in its password."
    raise Invalid(Mistake("", "LAPSE_DATABASE_URL", cure))


def _for_asyncpg(url: str) -> tuple[str, float]:
    """The URL without the two options of libpq that asyncpg lacks, and the time-out."""
    place, _, query = url.partition("?")
    options = dict(pair.split("=", 1) for pair in query.split("&") if pair)
    timeout = float(options.pop("connect_timeout", 0)) or TIMEOUT
    if options.get("sslrootcert") == "system":
        if not (authorities := ssl.get_default_verify_paths().cafile):
            cure = "needs the system's authorities. Install ca-certificates, or set SSL_CERT_FILE."
            raise Invalid(Mistake("", "LAPSE_DATABASE_URL", cure))
        options["sslrootcert"] = quote(authorities)
    return f"{place}?{'&'.join(map('='.join, options.items()))}", timeout
