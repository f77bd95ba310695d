"""The world outside the database: it notes each webhook, event and leased run that reaches it."""

import json
import time
from datetime import UTC, datetime

from aiohttp import web
from aiokafka import TopicPartition

from lapse_runtime import kafka


class Outside:
    def __init__(self, fleet):
        self._fleet = fleet
        self._seen = []
        self._offset = 0
        self._bytes_read = 0
        self._runs = fleet.directory / "outside.jsonl"
        self._runs.touch()

    async def __aenter__(self):
        self._receiver = web.ServerRunner(web.Server(self._receive, access_log=None))
        await self._receiver.setup()
        await web.TCPSite(self._receiver, "127.0.0.1", 0, backlog=2_000).start()
        self.url = f"http://127.0.0.1:{self._receiver.addresses[0][1]}/"
        return self

    async def __aexit__(self, *_):
        await self._receiver.cleanup()

    async def store(self, sql):
        """Add what has been seen since the last call to the table `effect`."""
        self._read_runs()
        await self._read_topic()
        seen, self._seen = self._seen, []
        await sql.copy_records_to_table("effect", records=seen)

    async def _receive(self, request):
        try:
            body = await request.json()
        except ConnectionError:  # its sender was killed
            return web.Response(status=400)
        self._note(body["key"], body["timestamp"], body["id"], None, time.time())
        return web.Response()

    def _read_runs(self):
        with self._runs.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                if line.endswith(b"\n"):
                    self._bytes_read += len(line)
                    *firing, at = json.loads(line)
                    self._note(*firing, at + _EPOCH)

    async def _read_topic(self):
        partition = TopicPartition(f"{self._fleet.namespace}.fired", 0)
        async with kafka.consumer(self._fleet.settings, None) as consumer:
            consumer.assign([partition])
            consumer.seek(partition, self._offset)
            end = (await consumer.end_offsets([partition]))[partition]
            while self._offset < end:
                for record in (await consumer.getmany(timeout_ms=1_000)).get(partition, ()):
                    event = {name: value.decode() for name, value in record.headers}
                    at = (record.timestamp + 1) / 1e3  # the broker's, which it rounds down
                    self._note(event["ce_subject"], event["ce_time"], event["ce_id"], None, at)
                    self._offset = record.offset + 1

    def _note(self, key, due_at, firing_id, attempt, at):
        due_at, at = datetime.fromisoformat(due_at), datetime.fromtimestamp(at, UTC)
        self._seen.append((key, due_at, firing_id, attempt, at, True))


# Of a few readings, the one that was least delayed between its two clocks.
_EPOCH = max(time.time() - time.monotonic() for _ in range(10))
