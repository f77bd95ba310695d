"""`[commands]` and `[subscription.*]`: how other services' events set and cancel timers."""

from collections.abc import Iterator

from lapse_schemas.definitions.base import Definition, Name


class Commands(Definition):
    allow: list[Name] = []

    def actions(self) -> Iterator[tuple[str, str]]:
        return (("allow", action) for action in self.allow)
