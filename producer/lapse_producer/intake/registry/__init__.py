"""Records in Confluent's wire format, turned into JSON with the help of a schema registry."""

import time
from collections.abc import Callable
from importlib.util import find_spec
from urllib.parse import quote
from uuid import UUID

import msgspec

from lapse_producer.intake.refusal import Refused
from lapse_runtime.kafka import https
from lapse_runtime.postgres.errors import error_text
from lapse_schemas.errors import Invalid, Mistake, Unavailable
from lapse_schemas.settings import Settings, revealed
lazy from lapse_producer.intake.registry import avro, protobuf  # they need the extra

MOST_SCHEMAS = 5_000
MOST_REFERENCES = 200
ASK_AGAIN_AFTER = 30.0  # about a schema that could not be used
# A registry's replica may not know of a schema that was registered a moment ago.
REPLICA_LAG = 10.0

SchemaId = int | UUID
Decode = Callable[[bytes], object]

_NOT_FOUND = {40401, 40402, 40403}  # the subject, the version, the schema
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


class SchemaNeeded(Exception):
    """Call `Registry.fetch`, and read the record again."""

    def __init__(self, id: SchemaId) -> None:
        self.id = id


class RegistryUnavailable(Unavailable):
    """The record is not at fault, and must be read again later."""


class _Missing(Exception):
    """The registry works, and says that it has no such schema."""


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Reply(msgspec.Struct):
    schema: str = ""
    format: str = msgspec.field(default="AVRO", name="schemaType")
    references: list[_Reference] | None = None
    error_code: int = 0


def split_frame(content: bytes, header: bytes | None) -> tuple[SchemaId, bytes] | None:
    """The schema's id, from a header or else from five bytes before the data, and the data."""
    if header and header[0] == 1 and len(header) >= 17:
        return UUID(bytes=header[1:17]), header[17:] + content
    framed = (header or b"") + content
    return (int.from_bytes(framed[1:5]), framed[5:]) if len(framed) > 4 and not framed[0] else None


class Registry:
    """Schemas never change, so each is fetched once, and an outage delays only new ones."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._url = revealed(settings.schema_registry_url)
        self._decoders: dict[SchemaId, Decode | None] = {}  # None for a JSON schema
        self._faults: dict[SchemaId, tuple[str, float]] = {}  # each with when it was found
        if self._url and not all(map(find_spec, ["fastavro", "google", "google.protobuf"])):
            cure = "needs Lapse's extra `registry`. Run: pip install '.[registry]'"
            raise Invalid(Mistake("", "LAPSE_SCHEMA_REGISTRY_URL", cure))

    def to_json(self, id: SchemaId, data: bytes) -> bytes:
        if id not in self._decoders:
            if not self._url:
                cure = "For Avro or Protobuf, set LAPSE_SCHEMA_REGISTRY_URL."
                raise Refused("unreadable", f"It is not JSON, and names the schema {id}. {cure}")
            fault, found_at = self._faults.get(id, ("", 0))
            if fault and time.monotonic() - found_at < ASK_AGAIN_AFTER:
                raise Refused("unreadable", fault)
            raise SchemaNeeded(id)
        try:
            return _encode(decode(data)) if (decode := self._decoders[id]) else data
        except Exception as error:  # the libraries raise all kinds on bad data
            problem = f"It does not fit the schema {id}. {error_text(error):.300}"
            raise Refused("unreadable", problem) from None

    async def fetch(self, id: SchemaId, record_stamp: int) -> None:
        for known in self._decoders, self._faults:
            if len(known) >= MOST_SCHEMAS:
                del known[next(iter(known))]
        try:
            reply = await self._get(f"schemas/{'ids' if isinstance(id, int) else 'guids'}/{id}")
            referenced: dict[str, str] = {}
            if reply.format != "JSON":
                await self._gather(reply, referenced, set())
            self._decoders[id] = _decoder(reply, referenced)
        except _Missing:
            fault = f"The schema registry does not have the schema {id}, or one that it refers to."
            if abs(time.time() - record_stamp / 1000) < REPLICA_LAG:
                raise RegistryUnavailable(fault) from None
            self._faults[id] = fault, time.monotonic()
        except Refused as refused:
            self._faults[id] = f"The schema {id} cannot be used. {refused}", time.monotonic()

    async def _gather(self, reply: _Reply, referenced: dict[str, str], seen: set[str]) -> None:
        """Add the schemas that this one refers to, each after those that it refers to itself."""
        for name, subject, version in map(msgspec.structs.astuple, reply.references or ()):
            if name not in seen:
                seen.add(name)
                if len(seen) > MOST_REFERENCES:
                    raise Refused("too_large", f"It refers to over {MOST_REFERENCES} others.")
                other = await self._get(f"subjects/{quote(subject, safe='')}/versions/{version}")
                await self._gather(other, referenced, seen)
                referenced[name] = other.schema

    async def _get(self, path: str) -> _Reply:
        settings = self._settings
        user, password = settings.schema_registry_username, settings.schema_registry_password
        login = (user, revealed(password) or "") if user else None
        # Protobuf then comes as a descriptor, which needs no compiler. Other formats ignore it.
        url = f"{self._url}/{path}?format=serialized&deleted=true"
        try:
            status, body = await https.request(settings, url, login)
        except https.Unreachable as error:
            raise RegistryUnavailable(f"The schema registry {error}.") from None
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except msgspec.DecodeError, RecursionError, UnicodeError:
            reply = _Reply()
        if status == 200 and reply.schema:
            return reply
        if status == 404 and reply.error_code in _NOT_FOUND:
            raise _Missing
        cure = "its URL" if status not in {401, 403} else "LAPSE_SCHEMA_REGISTRY_USERNAME"
        raise RegistryUnavailable(
            f"The schema registry answered {status}, with no schema. Check it, and {cure}."
        )


def _decoder(reply: _Reply, referenced: dict[str, str]) -> Decode | None:
    if reply.format == "JSON":
        return None
    try:
        library = {"AVRO": avro, "PROTOBUF": protobuf}[reply.format]
        decode: Decode = library.decoder(reply.schema, referenced)
    except Exception as error:
        raise Refused("unreadable", f"{error_text(error):.300}") from None
    return decode
