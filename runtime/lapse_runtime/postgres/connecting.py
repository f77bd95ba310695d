"""Opening one connection to PostgreSQL, with the cure if its URL cannot be used."""

import asyncpg

from lapse_schemas.errors import Invalid, Mistake
from lapse_schemas.settings import Settings, revealed


async def connect(
    settings: Settings, name: str, cached_statements: int
) -> "asyncpg.Connection[asyncpg.Record]":
    try:
        return await asyncpg.connect(
            settings.database_url.get_secret_value(),
            password=revealed(settings.database_password),
            timeout=5,
            statement_cache_size=cached_statements,
            max_cached_statement_lifetime=0,
            max_cacheable_statement_size=0,
            server_settings={"application_name": name},
        )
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
        if str(error).startswith(("`sslmode`", "root certificate")):
            cure = f"{error.args[0]}."
        else:
            cure = "cannot be read. Percent-encode any of @ : / ? # in its password."
    raise Invalid(Mistake("", "LAPSE_DATABASE_URL", cure))
