"""Protobuf, from the file descriptors that a registry serves."""

import base64
import binascii
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cache
from importlib import import_module
from io import BytesIO
from itertools import count
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

# Protobuf's JSON mapping writes these as text or as plain JSON.
_WELL_KNOWN = {f"google/protobuf/{name}.proto" for name in ("timestamp", "duration", "struct")}


def decoder(schema: str, referenced: dict[str, str]) -> Callable[[bytes], object]:
    pool, added = DescriptorPool(), set()

    def add(name: str, file: FileDescriptorProto) -> None:
        added.add(name)
        for each in file.dependency:
            if each not in added:
                add(each, _served(referenced[each]) if each in referenced else _built_in(each))
        file.name = name
        pool.Add(file)

    root = _served(schema)
    add("the registered schema", root)

    @cache
    def message_class(indexes: tuple[int, ...]) -> type[Message]:
        names, messages = [root.package], root.message_type
        for index in indexes:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        return GetMessageClass(pool.FindMessageTypeByName(".".join(filter(None, names))))

    def decode(data: bytes) -> object:
        # The data starts with the way to its message in the file: a count, and that many indexes.
        stream = BytesIO(data)
        numbers = _varints(stream)
        indexes = tuple(next(numbers) for _ in range(next(numbers))) or (0,)
        return _plain(message_class(indexes).FromString(stream.read()))

    return decode


def _served(text: str) -> FileDescriptorProto:
    try:
        return FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except binascii.Error:
        raise ValueError("The registry must support format=serialized. Upgrade it.") from None


def _built_in(name: str) -> FileDescriptorProto:
    """Serializers register no reference to these files."""
    if name == "confluent/meta.proto":  # it only defines options
        return FileDescriptorProto()
    if name == "confluent/type/decimal.proto":
        file = FileDescriptorProto(package="confluent.type", syntax="proto3")
        fields = file.message_type.add(name="Decimal").field
        fields.add(name="value", number=1, type=FieldDescriptorProto.TYPE_BYTES)
        fields.add(name="scale", number=3, type=FieldDescriptorProto.TYPE_INT32)
        return file
    folder, _, stem = name.removesuffix(".proto").rpartition("/")
    if folder not in {"google/protobuf", "google/type"} or not stem.isidentifier():
        raise ValueError(f"It imports {name}, but has no reference to it.")
    module = import_module(f"{folder.replace('/', '.')}.{stem}_pb2")
    return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)


def _varints(stream: BytesIO) -> Iterator[int]:
    """Zigzag-encoded, and never negative here."""
    while True:
        number = 0
        for shift in count(0, 7):
            [byte] = stream.read(1)
            number |= (byte & 0x7F) << shift
            if byte < 0x80 or shift > 28:
                break
        yield number >> 1


def _plain(message: Any) -> object:
    """Unlike Protobuf's JSON mapping, this keeps 64-bit numbers as numbers, to be compared."""
    descriptor = message.DESCRIPTOR
    if descriptor.file.name in _WELL_KNOWN:
        return MessageToDict(message)
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return message.value
    if descriptor.full_name == "confluent.type.Decimal":
        return Decimal(f"{int.from_bytes(message.value, signed=True)}e{-message.scale}")
    return {
        field.name: None
        if field.has_presence and not message.HasField(field.name)
        else _value(field, getattr(message, field.name))
        for field in descriptor.fields
    }


def _value(field: Any, value: Any) -> object:
    if isinstance(value, Message):
        return _plain(value)
    if isinstance(value, Mapping):
        entry = field.message_type.fields_by_name["value"]
        return {str(key): _value(entry, each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_value(field, each) for each in value]
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return value
