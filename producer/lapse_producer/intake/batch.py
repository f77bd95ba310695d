"""Records that are written together: their timers, their dead letters and their offsets."""

from collections.abc import Sequence

import asyncpg

from lapse_producer.intake import dead_letters, postponed, timers
from lapse_producer.intake.memory import Instruction
from lapse_producer.intake.parsers import Parser
from lapse_producer.intake.refusal import Refused
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import local_settings
from lapse_runtime.store import catalog_lock, streams
from lapse_runtime.store import dead_letters as letter_store
from lapse_runtime.store.dead_letters import Refusal
from lapse_runtime.store.streams import Place, Step
from lapse_schemas.definitions import Ref
from lapse_schemas.messages import Record

SMALL = 100  # records; writing fewer takes about as long as writing one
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
        self._refusals: list[Refusal] = []

    async def add(self, place: Place, records: Sequence[Record], reached: int) -> Place:
        """Take the records from `place` up to the offset `reached`, and return the next place."""
        stream = place.stream
        outcomes = await self._parser.parse_all(records, stream)
        for record, outcome in zip(records, outcomes, strict=True):
            if type(outcome) is Instruction:
                self._instructions.append(outcome)
                self._origins.append(record)
            elif isinstance(outcome, Refused):
                self._refuse(stream, record, outcome)
        matched = sum(outcome is not None for outcome in outcomes)
        self.steps.append(Step(stream, place.offset, reached, len(records), matched))
        return Place(stream, reached)

    @property
    def is_small(self) -> bool:
        return sum(step.records for step in self.steps) < SMALL

    def extend(self, following: Batch) -> None:
        """Take in the next batch of the same partitions."""
        steps = {step.stream: step for step in self.steps}
        for step in following.steps:
            first = steps.get(step.stream, step._replace(records=0, matched=0))
            counts = first.records + step.records, first.matched + step.matched
            steps[step.stream] = Step(step.stream, first.start, step.reached, *counts)
        self.steps = list(steps.values())
        self._instructions += following._instructions
        self._origins += following._origins
        self._refusals += following._refusals

    def _refuse(self, stream: int, record: Record, refused: Refused) -> None:
        letter = dead_letters.letter(self._definition, record, refused)
        self._refusals.append(Refusal(stream, record, letter))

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
        dead_letters.count([each.letter for each in self._refusals])

    async def _commit(self, settings: str, *, postponing: bool) -> None:
        async with self._node.db.transaction() as session:
            await catalog_lock.enter(session, settings, self._revision)
            await streams.advance(session, self.steps)
            await letter_store.add(session, self._refusals)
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
            stream = self._instructions.pop(place).stream
            self._refuse(stream, self._origins.pop(place), Refused("invalid", fault))
