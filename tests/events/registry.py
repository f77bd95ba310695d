"""A stand-in for Confluent's schema registry, with the routes that serializers and Lapse use."""

import asyncio
import base64
from uuid import UUID

from aiohttp import web

LOGIN = "key", "se/cr+et"


class SchemaRegistry:
    """While `status` is not 200, that is its answer to everything."""

    def __init__(self):
        self.status = 200
        self.schemas = []
        self._subjects = {}

    async def __aenter__(self):
        app = web.Application(middlewares=[self._guard])
        app.router.add_post("/subjects/{subject}/versions", self._register)
        app.router.add_post("/subjects/{subject}", self._register)
        app.router.add_get("/subjects/{subject}/versions/{version}", self._by_version)
        app.router.add_get("/schemas/{kind:ids|guids}/{id}", self._by_id)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.fields = {
            "schema_registry_url": self.url,
            "schema_registry_username": LOGIN[0],
            "schema_registry_password": LOGIN[1],
        }
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def serialize(self, make_serializer, value, field="value", headers=None):
        """With one of confluent-kafka's serializers, which is made from a client of ours."""
        from confluent_kafka.schema_registry import SchemaRegistryClient
        from confluent_kafka.serialization import SerializationContext

        def serialize():
            options = {"url": self.url, "basic.auth.user.info": ":".join(LOGIN)}
            with SchemaRegistryClient(options) as client:
                return make_serializer(client)(value, SerializationContext("t", field, headers))

        return await asyncio.to_thread(serialize)

    @web.middleware
    async def _guard(self, request, handler):
        wanted = f"Basic {base64.b64encode(':'.join(LOGIN).encode()).decode()}"
        status = self.status if request.headers.get("authorization") == wanted else 401
        return await handler(request) if status == 200 else web.Response(status=status)

    async def _register(self, request):
        schema, subject = await request.json(), request.match_info["subject"]
        if schema not in self.schemas:
            self.schemas.append(schema)
        id, versions = self.schemas.index(schema) + 1, self._subjects.setdefault(subject, [])
        if id not in versions:
            versions.append(id)
        where = {"subject": subject, "version": versions.index(id) + 1}
        return web.json_response(schema | where | {"id": id, "guid": str(UUID(int=id))})

    async def _by_version(self, request):
        versions = self._subjects[request.match_info["subject"]]
        return self._answer(request, versions[int(request.match_info["version"]) - 1])

    async def _by_id(self, request):
        kind, id = request.match_info["kind"], request.match_info["id"]
        return self._answer(request, int(id) if kind == "ids" else UUID(id).int)

    def _answer(self, request, id):
        if not 0 < id <= len(self.schemas):
            return web.json_response({"error_code": 40403}, status=404)
        schema = self.schemas[id - 1]
        if schema.get("schemaType") == "PROTOBUF" and request.query.get("format") != "serialized":
            schema = schema | {"schema": 'syntax = "proto3";'}
        return web.json_response(schema)
