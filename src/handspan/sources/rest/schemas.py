"""Turns the schemas of any OpenAPI version into plain JSON Schema 2020-12.

Where a rule cannot be carried over it is dropped. The service still checks its input, so a looser schema
costs at most an error reply, while a stricter one would make a valid request impossible.
"""

import functools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jsonschema_rs

from handspan.sources.http.encodings import as_text, to_json
from handspan.sources.rest.document import MAX_HOPS, Document, Node, mapping, prose, sequence

DESCRIPTION_CHARS = 400

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_NOTES = {"description", "default", "readOnly"}
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "multipleOf"}
_NOISE = {"int32", "int64", "float", "double"}
_NULL = {"type": "null"}


class Schemas:
    """Cleans each schema once. The results share parts and keep their `$ref`s: do not change them."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._cleaned: dict[int, tuple[Node, Node]] = {}
        self._targets: dict[str, Any] = {}

    def clean(self, node: Any) -> Node:
        if not isinstance(node, dict):
            return {}
        if id(node) not in self._cleaned:
            self._cleaned[id(node)] = (node, {})  # what it stands for inside itself
            self._cleaned[id(node)] = (node, self._clean(node))
        return self._cleaned[id(node)][1]

    def follow(self, schema: Node) -> Node:
        """The schema with its own `$ref` replaced. Those further in stay."""
        for _ in range(MAX_HOPS):
            if "$ref" not in schema:
                return schema
            if (ref := schema["$ref"]) not in self._targets:
                self._targets[ref] = self._document.lookup(ref)
            schema = self.clean(self._targets[ref]) | {k: v for k, v in schema.items() if k != "$ref"}
        return {}

    def branches(self, schema: Node) -> Iterator[Node]:
        """The schema, and every alternative that describes the same value."""
        queue, seen = [schema], set()
        for each in queue:
            if each.get("$ref", id(each)) not in seen:
                seen.add(each.get("$ref", id(each)))
                yield (found := self.follow(each))
                queue += alternatives(found)

    def _clean(self, node: Node) -> Node:
        schema = _plain_rules(node)
        if isinstance(node.get("properties"), dict):
            kept = {str(key): each for key, each in node["properties"].items() if each is not False}
            schema["properties"] = {key: self.clean(each) for key, each in kept.items()}
            schema.setdefault("type", "object")
        extra = node.get("additionalProperties")
        if isinstance(extra, dict | bool) and "patternProperties" not in node:
            schema["additionalProperties"] = extra if isinstance(extra, bool) else self.clean(extra)
        self._add_items(node, schema)
        if options := sequence(node.get("oneOf")) or sequence(node.get("anyOf")):
            # Alternatives in real documents overlap, which `oneOf` would refuse.
            schema["anyOf"] = [_NULL if each == {"nullable": True} else self.clean(each) for each in options]
        parts = [self.clean(part) for part in sequence(node.get("allOf"))]
        if isinstance(node.get("$ref"), str):
            parts.insert(0, {"$ref": node["$ref"]})
        if len(schema.get("anyOf", ())) == 1:
            parts += schema.pop("anyOf")
        if parts:
            schema = functools.reduce(functools.partial(_merged, follow=self.follow), [*parts, schema])
        return _nullable(schema) if node.get("nullable", node.get("x-nullable")) is True else schema

    def _add_items(self, node: Node, schema: Node) -> None:
        items = node.get("items")
        if leading := sequence(node.get("prefixItems")) or sequence(items):
            schema["prefixItems"] = [self.clean(item) for item in leading]
        if isinstance(items, dict) or "array" in types_of(schema):
            schema["items"] = self.clean(items)  # some providers refuse an array without it
        if schema.get("type") == "array" and not any(type(each) is list for each in schema.get("enum", [[]])):
            schema["items"] = self.follow(schema["items"]) | {"enum": schema.pop("enum")}


def alternatives(schema: Node) -> list[Node]:
    return [*schema.get("anyOf", ()), *schema.get("allOf", ())]


def types_of(schema: Node) -> list[Any]:
    kind = schema.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def _plain_rules(node: Node) -> Node:
    """The keywords that hold no other schema."""
    schema: Node = {}
    named = dict.fromkeys(str(kind).lower().replace("none", "null") for kind in types_of(node))
    if "file" in named or ("contentMediaType" in node and "contentEncoding" not in node):
        is_text = "contentSchema" in node or str(node.get("contentMediaType")).endswith("json")
        schema |= {"type": "string"} if is_text else {"type": "string", "format": "binary"}
    elif named and all(kind in _TYPES for kind in named) and node["type"] is not None:
        schema["type"] = list(named) if len(named) > 1 else next(iter(named))
    if description := prose(node.get("description"), DESCRIPTION_CHARS):
        schema["description"] = description
    if isinstance(node.get("format"), str) and node["format"] not in _NOISE:
        schema["format"] = node["format"][:40]
    if values := [node["const"]] if "const" in node else sequence(node.get("enum")):
        schema["enum"] = list({to_json(each): each for each in _of_type(values, schema)}.values())
    if node.get("default") is not None and len(to_json(node["default"])) <= 200:
        schema["default"] = _of_type([node["default"]], schema)[0]
    if isinstance(node.get("pattern"), str) and _is_portable(node["pattern"]):
        schema["pattern"] = node["pattern"]
    if required := [name for name in sequence(node.get("required")) if isinstance(name, str)]:
        schema["required"] = list(dict.fromkeys(required))
    schema |= {flag: True for flag in ("uniqueItems", "readOnly") if node.get(flag) is True}
    for key in sorted(_COUNTS & node.keys()):
        if type(count := _number(node[key])) is int and count > 0:
            schema[key] = count
    for bound, strict in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if (number := _number(node.get(bound))) is not None:
            schema[strict if node.get(strict) is True else bound] = number
        if (number := _number(node.get(strict))) is not None:
            schema[strict] = number
    return schema


def _number(value: Any) -> Any:
    """The number, also if it was put in quotes. None for other values, and for mere limits of a C type."""
    if isinstance(value, str) and re.fullmatch(r"[-+]?[0-9]{1,15}(\.[0-9]+)?", value):
        return float(value) if "." in value else int(value)
    return value if type(value) in (int, float) and abs(value) < 2**53 else None


def _of_type(values: list[Any], schema: Node) -> list[Any]:
    """YAML reads `enum: [1, true]` as a number and a boolean, though the type says string."""
    if "string" in types_of(schema) and set(types_of(schema)) <= {"string", "null"}:
        return [None if value is None else as_text(value) for value in values]
    if schema.get("type") in ("integer", "number"):
        return [value if (number := _number(value)) is None else number for value in values]
    return values


@functools.lru_cache(maxsize=1024)
def _is_portable(pattern: str) -> bool:
    """Providers compile patterns too, and refuse the whole request over one that they cannot read."""
    if len(pattern) > 500 or re.fullmatch(r"/\^.*/[a-z]*|/.*\$/[a-z]*", pattern):  # a JavaScript literal
        return False
    try:
        with warnings.catch_warnings(action="error"):
            re.compile(pattern)
        jsonschema_rs.validator_for({"pattern": pattern})
    except (re.error, ValueError, OverflowError, Warning):
        return False
    return True


def _nullable(schema: Node) -> Node:
    if "$ref" in schema:
        notes = {key: value for key, value in schema.items() if key in _NOTES}
        return {"anyOf": [{"$ref": schema["$ref"]}, _NULL], **notes}
    schema = dict(schema)
    if "type" in schema and "null" not in types_of(schema):
        schema["type"] = [*types_of(schema), "null"]
    for key, null in (("enum", None), ("anyOf", _NULL)):
        if key in schema and null not in schema[key]:
            schema[key] = [*schema[key], null]
    return schema


def _merged(first: Node, second: Node, follow: Callable[[Node], Node] | None = None) -> Node:
    """One schema for `allOf`. Where the two disagree the second, which refines the first, wins."""
    if first.keys() <= _NOTES or second.keys() <= _NOTES:
        return first | second
    if follow:
        first, second = follow(first), follow(second)
    elif "$ref" in first or "$ref" in second:  # following these could go on for ever
        return second
    merged = first | second
    if "properties" in merged:
        one, other = mapping(first.get("properties")), mapping(second.get("properties"))
        merged["properties"] = one | {key: _merged(one.get(key, {}), each) for key, each in other.items()}
    if "required" in merged:
        merged["required"] = list(dict.fromkeys([*first.get("required", ()), *second.get("required", ())]))
    if first.get("items") and "items" in second:
        merged["items"] = _merged(first["items"], second["items"])
    if "anyOf" in first and "anyOf" in second and first["anyOf"] != second["anyOf"]:
        merged["allOf"] = [*merged.get("allOf", ()), {"anyOf": first["anyOf"]}]
    if merged.get("additionalProperties") is False and "anyOf" in merged:
        del merged["additionalProperties"]
    return merged
