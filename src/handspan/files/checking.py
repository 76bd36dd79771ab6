"""Checks a file against the schema, with errors for people: a validator only says that no `anyOf` matched."""

import re
from dataclasses import replace
from typing import Any

from handspan.files.schema import SCHEMA, Schema
from handspan.runtime.nodes import Node, suggest

_TYPES = {
    type(None): ["null"],
    bool: ["boolean"],
    int: ["integer", "number"],
    float: ["number"],
    str: ["string"],
    list: ["array"],
    dict: ["object"],
}
_NAMES = {
    "null": "nothing",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "array": "a list, with '- ' before each item",
    "object": "'key: value' pairs",
}
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_GUARDS = {"authorize", "approval", "approver", "include", "effect", "untrusted"}
_NUMBER = re.compile(r"[-+]?[0-9]{1,15}(_[0-9]{3}){0,4}(\.[0-9]{1,15})?")


def checked(root: Node) -> Node:
    """The file with values that fit the schema: `yes` becomes true and 8080 text, where that is wanted."""
    for key in ("guard", "guards", "guardrails"):
        if key in root:
            raise root[key].error(f"unknown key {key!r}. Did you mean 'middleware'? Guards are listed there.")
    return replace(root, value=_check(root, SCHEMA))


def _check(node: Node, schema: Schema) -> Any:
    if "$ref" in schema:
        schema = SCHEMA["definitions"][schema["$ref"].rpartition("/")[2]]
    if "type" not in schema and "anyOf" not in schema:
        return node.value
    choices = schema.get("anyOf", [schema])
    if type(node.value) is dict and (mappings := [each for each in choices if each["type"] == "object"]):
        return _mapping(node, mappings[0] if len(mappings) == 1 else _by_key(node, mappings))
    for choice in choices:
        if choice["type"] in _TYPES[type(node.value)] and _has_shape(node.value, choice):
            return _list(node, choice) if choice["type"] == "array" else _scalar(node, node.value, choice)
    for choice in choices:
        if (value := _converted(node, choice["type"])) is not None and _has_shape(value, choice):
            return _scalar(node, value, choice)
    raise _wrong_type(node, choices)


def _has_shape(value: Any, schema: Schema) -> bool:
    return "pattern" not in schema or bool(re.search(schema["pattern"], value[-1000:]))


def _converted(node: Node, wanted: str) -> Any:
    value = node.value
    if wanted == "string" and isinstance(value, int | float):
        return node.text
    if wanted == "boolean" and isinstance(value, str):
        return _FLAGS.get(value.strip().lower())
    if wanted in ("integer", "number"):
        if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
            value = float(value)
        if type(value) is float:
            return int(value) if value.is_integer() else value if wanted == "number" else None
    return None


def _scalar(node: Node, value: Any, schema: Schema) -> Any:
    if "enum" in schema and (value := value.strip().lower()) not in schema["enum"]:
        if type(node.trail[-1]) is str:
            raise node.error(f"{_label(node)} cannot be {value[:80]!r}. {suggest(value, schema['enum'])}")
        if ":" in value:
            raise node.error("write a tool as 'kind: ...', with a space, such as 'python: tools.py:name'.")
        raise node.error(f"unknown tool {value[:80]!r}. {suggest(value, schema['enum'])}")
    if "minimum" in schema and value < schema["minimum"]:
        raise node.error(f"{_label(node)} must be {schema['minimum']} or more, not {node.text}.")
    if "exclusiveMinimum" in schema and value <= schema["exclusiveMinimum"]:
        raise node.error(f"{_label(node)} must be above {schema['exclusiveMinimum']}, not {node.text}.")
    return value


def _list(node: Node, schema: Schema) -> list[Any]:
    if len(node.value) < schema.get("minItems", 0):
        raise node.error(f"{_label(node)} is an empty list. Fill it or remove it.")
    return [_check(item, schema["items"]) for item in node]


def _by_key(node: Node, mappings: list[Schema]) -> Schema:
    """Choose among mappings that each have one key of their own, such as the kinds of tool."""
    kinds = {mapping["required"][0]: mapping for mapping in mappings}
    found = [key for key in node.value if key in kinds]
    if len(found) > 1:
        advice = "Start each tool with '- '." if type(node.trail[-1]) is int else "Keep one."
        raise node[found[1]].error(f"{found[0]!r} and {found[1]!r} cannot go together. {advice}")
    if not found:
        options = {key for mapping in mappings for key in mapping["properties"]}
        if strange := [key for key in node.value if key not in options]:
            raise node[strange[0]].error(f"unknown key {strange[0][:80]!r}. {suggest(strange[0], kinds)}")
        raise node.error(f"{_label(node)} needs one of these keys: {', '.join(kinds)}.")
    kind = kinds[found[0]]
    holds = kind["properties"][found[0]]
    inner = holds.get("anyOf", [holds])[0].get("properties", ())
    for key in node.value:
        if key in inner and key not in kind["properties"]:
            raise node[key].error(f"{key!r} belongs inside {found[0]!r}. Indent it further.")
    return kind


def _mapping(node: Node, schema: Schema) -> dict[str, Any]:
    if "properties" not in schema:
        return {key: _check(child, schema.get("additionalProperties", {})) for key, child in node.items()}
    required = schema.get("required", ())
    node.check_keys(schema["properties"], required)
    return {
        key: _check(child, schema["properties"][key])
        for key, child in node.items()
        # A section with all its lines commented out is not there. An empty guard is a mistake.
        if child.value is not None or key in required or key in _GUARDS
    }


def _wrong_type(node: Node, choices: list[Schema]) -> Exception:
    names = [
        each["title"] if "pattern" in each else _NAMES[each["type"]]
        for each in choices
        if each["type"] != "null"
    ]
    wanted = " or ".join(dict.fromkeys(names))
    if node.value is None:
        return node.error(f"{_label(node)} is empty. It takes {wanted}.")
    if type(node.value) is dict:
        advice = " If this is text, put it in quotes." if "text" in names else ""
        return node.error(f"{_label(node)} takes {wanted}, not 'key: value' pairs.{advice}")
    if type(node.value) is list:
        shown = "a list"
    elif _NAMES["object"] in names:  # text in a mapping's place is often a header, with its secret
        shown = "text"
    else:
        shown = repr(node.text[:40])
    return node.error(f"{_label(node)} takes {wanted}, not {shown}.")


def _label(node: Node) -> str:
    if not node.trail:
        return "an agent file"
    return repr(node.trail[-1]) if type(node.trail[-1]) is str else f"an item of {node.trail[-2]!r}"
