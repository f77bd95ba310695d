"""What people write for themselves when they have no scheduler."""

import sys
from dataclasses import dataclass
from typing import Literal

from bench.children import Command
from bench.contender import Run
from bench.peers.base import PROGRAMS, Peer


@dataclass(frozen=True, kw_only=True)
class ByHand(Peer):
    method: Literal["bare_update", "save_each", "poll"]

    def command(self, run: Run) -> Command:
        return [sys.executable, PROGRAMS / "by_hand.py"]
