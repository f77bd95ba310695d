"""What people write for themselves when they have no scheduler."""

import sys
from dataclasses import dataclass
from typing import ClassVar, Literal

from bench.children import Command
from bench.contender import Run
from bench.peers.base import PROGRAMS, Peer


@dataclass(frozen=True, kw_only=True)
class ByHand(Peer):
    method: Literal["bare_update", "save_each", "poll", "bare_loop"]

    def command(self, run: Run) -> Command:
        return [sys.executable, PROGRAMS / "by_hand.py"]


@dataclass(frozen=True, kw_only=True)
class BareLoop(ByHand):
    """The most that Python can do with one statement for each row."""

    # The last few transactions end in any order.
    unfinished: ClassVar[str] = """
        SELECT true FROM (SELECT is_used FROM coupon ORDER BY id DESC LIMIT 1) last
        WHERE CASE WHEN is_used THEN EXISTS (
            SELECT FROM (SELECT is_used FROM coupon ORDER BY id DESC LIMIT 20000) latest
            WHERE NOT is_used) ELSE true END"""

    async def prepare(self, run: Run) -> None:
        await run.db.execute("CREATE SEQUENCE place MINVALUE 0")  # which shares out the rows
