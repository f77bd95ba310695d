"""JSON Schemas and an AsyncAPI document, made from the models.

Write them with `python -m lapse_schemas.contracts schemas`.
"""

import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from pydantic.json_schema import models_json_schema

from lapse_schemas.definitions import MODELS, UNNAMED
from lapse_schemas.hints import Hints
from lapse_schemas.messages import Command, DeadLetter, EventHeaders, WebhookBody

Document = dict[str, Any]

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_MESSAGES = {
    "command": Command,
    "dead-letter": DeadLetter,
    "event-headers": EventHeaders,
    "hints": Hints,
    "webhook": WebhookBody,
}


def documents() -> dict[str, bytes]:
    """Each file's path and content."""
    schemas = {name: _message_schema(model) for name, model in _MESSAGES.items()}
    files = {
        f"json/{name}.json": {"$schema": _DIALECT} | schema
        for name, schema in (schemas | {"definitions": _definitions_schema()}).items()
    }
    files["asyncapi.json"] = _asyncapi(schemas)
    return {
        path: msgspec.json.format(msgspec.json.encode(document)) + b"\n"
        for path, document in files.items()
    }


def _message_schema(model: type) -> Document:
    schema: Document = msgspec.json.schema(model)["$defs"][model.__name__]
    if model is Command:
        schema["if"] = {"properties": {"op": {"const": "set"}}}
        schema["then"] = {"required": ["at"], "properties": {"at": {"type": "string"}}}
    else:
        schema["required"] = list(schema["properties"])  # Lapse writes defaults out
    return schema


def _definitions_schema() -> Document:
    references, shared = models_json_schema([(model, "validation") for model in MODELS.values()])
    sections = {}
    for kind, model in MODELS.items():
        one = references[model, "validation"]
        sections[kind] = one if kind in UNNAMED else {"type": "object", "additionalProperties": one}
    return {
        "title": "Lapse's definitions file",
        "type": "object",
        "properties": sections,
        "additionalProperties": False,
        **shared,
    }


def _asyncapi(schemas: dict[str, Document]) -> Document:
    def schema(name: str) -> Document:
        return {"$ref": f"#/components/schemas/{name}"}

    def own_topic(name: str, message: str) -> Document:
        return {
            "address": f"{{namespace}}.{name}",
            "parameters": {"namespace": {"description": "LAPSE_NAMESPACE", "default": "lapse"}},
            "messages": {message: {"payload": schema(message)}},
        }

    def chosen(description: str, name: str, message: Document) -> Document:
        return {"address": None, "description": description, "messages": {name: message}}

    def operation(action: str, channel: str) -> Document:
        return {"action": action, "channel": {"$ref": f"#/channels/{channel}"}}

    any_json = {"description": "Any JSON."}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Lapse", "version": version("lapse")},
        "defaultContentType": "application/json",
        "channels": {
            "commands": own_topic("commands", "command"),
            "deadLetters": own_topic("dead-letters", "dead-letter"),
            "deadlines": own_topic("deadlines", "hints"),
            "subscribed": chosen("A subscription's `topics`.", "event", {"payload": any_json}),
            "published": chosen(
                "The topic that an action's `publish` names.",
                "event",
                {"headers": schema("event-headers"), "payload": any_json},
            ),
            "webhook": chosen(
                "The URL that an action's `webhook` names.", "post", {"payload": schema("webhook")}
            ),
        },
        "operations": {
            "readCommands": operation("receive", "commands"),
            "readEvents": operation("receive", "subscribed"),
            "sendDeadLetter": operation("send", "deadLetters"),
            "publish": operation("send", "published"),
            "postWebhook": operation("send", "webhook"),
            "sendHints": operation("send", "deadlines"),
            "readHints": operation("receive", "deadlines"),
        },
        "components": {"schemas": schemas},
    }


if __name__ == "__main__":
    for name, content in documents().items():
        path = Path(sys.argv[1], name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
