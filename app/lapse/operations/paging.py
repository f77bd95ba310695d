"""Lists are paged by cursor, which stays quick however deep the page."""

from collections.abc import Callable
from typing import Generic, TypeVar

from pydantic import BaseModel

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None


def page_of(items: list[Item], limit: int, cursor_of: Callable[[Item], str]) -> Page[Item]:
    """`items` were read with one to spare, which tells whether there is a next page."""
    cursor = cursor_of(items[limit - 1]) if len(items) > limit else None
    return Page(items=items[:limit], next_cursor=cursor)
