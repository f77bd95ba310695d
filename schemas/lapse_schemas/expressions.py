"""JMESPath expressions, as plain functions.

The library walks an expression's tree for every event. The forms that nearly every subscription
uses become closures instead, and it evaluates the rest. That is worth about 15% of the rate of
`python -m bench.events --only subscription`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

Evaluate = Callable[[Any], Any]
Tree = dict[str, Any]


class _Exact(float):
    """A number that a float would write differently, such as 19.90, with its own digits."""

    __slots__ = ("text",)
    text: str


_Exact.__name__ = "float"  # JMESPath's functions tell a number by the name of its type


def number(text: str) -> float:
    """A float to expressions, which `encode` writes with every digit of `text`."""
    if repr(plain := float(text)) == text:
        return plain
    exact = _Exact(text)
    exact.text = text
    return exact


decode = msgspec.json.Decoder(float_hook=number).decode
encode = msgspec.json.Encoder(enc_hook=lambda exact: msgspec.Raw(exact.text)).encode
# The same for equal values, however they were written.
encode_canonical = msgspec.json.Encoder(enc_hook=float, order="sorted").encode


def is_true(value: Any) -> bool:
    """As in Python, except that 0 is true."""
    return bool(value) or (value == 0 and value is not False)


def check_expression(text: str) -> str:
    try:
        tree = _parse(text)
    except (JMESPathError, RecursionError) as error:
        place = getattr(error, "lex_position", getattr(error, "lexer_position", 0))
        raise ValueError(
            f"is not JMESPath, at character {place + 1}. Compare with ==, join with && and ||, "
            "and write text as 'paid' and a number as `1`."
        ) from None
    for node in _nodes(tree):
        if node["type"] == "function_expression":
            _check_call(node["value"], len(node["children"]))
        if node["type"] == "comparator" and node["children"][1]["type"] == "field":
            _check_compared_field(node["children"][1]["value"], text)
    return text.strip()


def _check_call(name: str, arguments: int) -> None:
    known = Functions.FUNCTION_TABLE.get(name)
    if not known:
        raise ValueError(f"JMESPath has no function {name:.60}().")
    wanted = known["signature"]
    if arguments < len(wanted) or (arguments > len(wanted) and not wanted[-1].get("variadic")):
        raise ValueError(f"{name}() takes {len(wanted)} arguments, not {arguments}.")


def _check_compared_field(name: str, text: str) -> None:
    """These are valid, but compare with a missing field, so they would match the wrong events."""
    if name in {"true", "false", "null"}:
        raise ValueError(f"compares with a field named {name}. For the value, write `{name}`.")
    if f'"{name}"' in text:
        raise ValueError(
            f"compares with a field named \"{name:.60}\". For text, write '{name:.60}'; "
            f'for the field, @."{name:.60}".'
        )


def _parse(text: str) -> Tree:
    tree: Any = jmespath.compile(text).parsed
    return dict(tree)


def _nodes(tree: Tree) -> Iterator[Tree]:
    unvisited = [tree]
    while unvisited:
        yield (node := unvisited.pop())
        unvisited += (child for child in node["children"] if isinstance(child, dict))


def fields_named(text: str) -> set[str]:
    return {node["value"] for node in _nodes(_parse(text)) if node["type"] == "field"}


def compile_expression(text: str) -> Evaluate:
    return _compile(_parse(text))


def _compile(tree: Tree) -> Evaluate:
    match tree:
        case {"type": "field", "value": name}:
            return lambda event: event.get(name) if type(event) is dict else None
        case {"type": "subexpression", "children": [*path, last]} if path:
            outer = _compile(tree | {"children": path} if path[1:] else path[0])
            inner = _compile(last)
            return lambda event: inner(outer(event))
        case {
            "type": "comparator",
            "value": "eq",
            "children": [left, {"type": "literal", "value": str(text)}],
        }:
            side = _compile(left)
            return lambda event: side(event) == text
        case {"type": "and_expression", "children": both}:
            first, second = map(_compile, both)
            return lambda event: second(event) if is_true(found := first(event)) else found
        case {"type": "or_expression", "children": both}:
            first, second = map(_compile, both)
            return lambda event: found if is_true(found := first(event)) else second(event)
        case {"type": "multi_select_dict", "children": pairs}:
            fields = [(pair["value"], _compile(pair["children"][0])) for pair in pairs]
            return lambda event: (
                None if event is None else {name: pick(event) for name, pick in fields}
            )
    return partial(TreeInterpreter().visit, cast(Any, tree))
