"""The database schema: one folder for each version, whose files run in the order of their names."""

from importlib.resources import files

VERSION = 2


def script(version: int) -> str:
    parts = sorted((files(__name__) / f"{version:04}").iterdir(), key=lambda part: part.name)
    return "\n".join(part.read_text("utf-8") for part in parts)
