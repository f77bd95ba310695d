"""A namespace names the database schema, the topics and the consumer groups."""

import re
from functools import lru_cache

DEFAULT = "lapse"


def check_namespace(written: str) -> str:
    namespace = written.strip().lower()
    if not re.fullmatch(r"(?!pg_)[a-z][a-z0-9_-]{0,49}", namespace):
        raise ValueError(
            f"{written!r:.60} is not a namespace. Use up to 50 letters, digits, _ and -, "
            "starting with a letter."
        )
    return namespace


@lru_cache(maxsize=1024)
def in_namespace(sql: str, namespace: str) -> str:
    """Point Lapse's own SQL, which is written for the schema `lapse`, at another schema."""
    return re.sub(r"\blapse\.(?=[a-z])", f'"{check_namespace(namespace)}".', sql)
