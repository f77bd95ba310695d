"""One definition's state, picked by its name from those of its kind."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from lapse.operations.definitions.edits import resolve
from lapse_runtime.postgres.pool import Database
from lapse_schemas.definitions import Kind
from lapse_schemas.errors import NotFound


class Named(Protocol):
    @property
    def name(self) -> str: ...


async def find[State: Named](
    db: Database,
    kind: Kind,
    name: str,
    list_all: Callable[[Database], Awaitable[Iterable[State]]],
) -> State:
    async with db.session() as session:
        ref = await resolve(session, name, [kind])
    for state in await list_all(db):
        if state.name == ref.name:
            return state
    raise NotFound(f"{ref} cannot be read. Run `lapse apply` again.")
