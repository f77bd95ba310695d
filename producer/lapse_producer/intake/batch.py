"""Records that are written together: their timers, their dead letters and their offsets."""

from collections.abc import Sequence

import asyncpg

from lapse_producer.intake import dead_letters, postponed, timers
from lapse_producer.intake.memory import Instruction
from lapse_producer.intake.parsers import Parser
from lapse_producer.intake.records import Record, Refused
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import local_settings
from lapse_runtime.store import catalog_lock, streams
from lapse_runtime.store import dead_letters as letter_store
from lapse_runtime.store.streams import Place, Step
from lapse_schemas.definitions import Ref
from lapse_schemas.messages import DeadLetter

_UNFLUSHED = local_settings(synchronous_commit="off")


class Batch:
    def __init__(self, node: Node, definition: Ref, parser: Parser, revision: int) -> None:
        self.steps: list[Step] = []
        self._node = node
        self._definition = definition
        self._parser = parser
        self._revision = revision
        self._instructions: list[Instruction] = []
        self._origins: list[Record] = []
        self._letters: list[DeadLetter] = []

    def add(self, place: Place, records: Sequence[Record]) -> Place:
        """Take the records that follow `place`, and return the place after them."""
        parse, stream = self._parser.parse, place.stream
        for record in records:
            try:
                if instruction := parse(record, stream):
                    self._instructions.append(instruction)
                    self._origins.append(record)
            except Refused as refused:
                self._refuse(record, refused)
        self.steps.append(Step(stream, place.offset, records[-1].offset + 1))
        return Place(stream, self.steps[-1].reached)

    def _refuse(self, record: Record, refused: Refused) -> None:
        self._letters.append(dead_letters.letter(self._definition, record, refused))

    async def write(self, *, more_follow: bool) -> None:
        """In a backlog only the last batch waits for the disk: what a crash loses is read again."""
        settings = timers.SETTINGS + (_UNFLUSHED if more_follow else "")
        try:
            await self._commit(settings, postponing=False)
        except asyncpg.PostgresError as error:
            if not (timers.is_held_up(error) or timers.is_unstorable(error)):
                raise
            await self._weed()
            await self._commit(settings, postponing=True)
            postponed.COUNT.labels(self._definition).inc(len(self._instructions))
        dead_letters.count(self._letters)

    async def _commit(self, settings: str, *, postponing: bool) -> None:
        async with self._node.db.transaction() as session:
            await catalog_lock.enter(session, settings, self._revision)
            await streams.advance(session, self.steps)
            await letter_store.add(session, self._letters)
            if postponing:
                await postponed.add(session, self._instructions)
            elif self._instructions:
                free = await postponed.keep_in_line(session, self._instructions)
                await timers.carry_out(session, free, self._node.clock.micros())

    async def _weed(self) -> None:
        """Once postponed, an instruction has no record left to make a dead letter of."""
        async with self._node.db.session(timeout=60) as session:
            unstorable = await timers.find_unstorable(session, self._instructions)
        for place, fault in reversed(unstorable.items()):
            del self._instructions[place]
            self._refuse(self._origins.pop(place), Refused("invalid", fault))
