"""Makes one tool's schema stand alone, with safe keys, and small enough to send with every request."""

import contextlib
import math
from collections import deque
from typing import Any

from handspan.sources.http.encodings import to_json
from handspan.sources.rest.document import Node
from handspan.sources.rest.schemas import Schemas, alternatives
from handspan.sources.selection import safe_names

MAX_SCHEMA_CHARS = 24_000

# Tried in turn: how deep the schema goes, how deep its descriptions go, and the most values in an enum.
_ATTEMPTS = [
    (24, 24, 1000),
    (24, 3, 1000),
    (24, 1, 300),
    *((n, 1, 300) for n in (8, 6, 5, 4, 3, 2)),
    (1, 1, 50),
]
_LAST_RESORT = (1, 0, 20)
_INLINE_CHARS = 100
_NESTED = {"properties", "required", "items", "prefixItems", "additionalProperties", "anyOf", "allOf"}


class _TooLarge(Exception):
    pass


def fit(properties: dict[str, Node], schemas: Schemas) -> tuple[Node, bool]:
    """Return `properties` with the `$defs` that they need, and whether a key inside them was renamed."""
    for attempt in _ATTEMPTS:
        with contextlib.suppress(_TooLarge):
            return _Fitting(schemas, MAX_SCHEMA_CHARS, *attempt).run(properties)
    return _Fitting(schemas, math.inf, *_LAST_RESORT).run(properties)


class _Fitting:
    def __init__(self, schemas: Schemas, room: float, depth: int, described: int, choices: int) -> None:
        self._schemas, self._room = schemas, room
        self._depth, self._described, self._choices = depth, described, choices
        self._uses: dict[str, list[Node]] = {}
        self._waiting: deque[tuple[str, int]] = deque()  # breadth first, so each is built at its least depth
        self._renamed = False

    def run(self, properties: dict[str, Node]) -> tuple[Node, bool]:
        fitted: Node = {"properties": {key: self._copy(each, 1) for key, each in properties.items()}}
        built = {}
        while self._waiting:
            ref, depth = self._waiting.popleft()
            built[ref] = self._copy(self._definition(ref), depth)
        names = safe_names([ref.rpartition("/")[2] for ref in built], keys=True)
        for name, (ref, schema) in zip(names, built.items(), strict=True):
            uses = self._uses[ref]
            is_small = not schema.keys() & _NESTED and len(to_json(schema)) <= _INLINE_CHARS
            for use in uses:
                if len(uses) == 1 or is_small:
                    del use["$ref"]
                    use.update(schema | use)
                else:
                    use["$ref"] = f"#/$defs/{name}"
                    fitted.setdefault("$defs", {})[name] = schema
        return fitted, self._renamed

    def _definition(self, ref: str) -> Node:
        """A Cat that extends a Pet that is a Cat or a Dog would send a validator round for ever."""
        schema = self._schemas.follow({"$ref": ref})
        inside = (each for branch in self._schemas.branches(schema) for each in alternatives(branch))
        if any(each.get("$ref") == ref for each in inside):
            return {key: value for key, value in schema.items() if key not in ("anyOf", "allOf")}
        return schema

    def _copy(self, schema: Node, depth: int) -> Node:
        copy = {key: value for key, value in schema.items() if key not in _NESTED and key != "readOnly"}
        if depth > self._described:
            copy.pop("description", None)
        if len(copy.get("enum", ())) > self._choices:
            del copy["enum"]
        self._room -= len(to_json(copy)) + 12 * len(schema.keys() & _NESTED)
        if self._room < 0:
            raise _TooLarge
        if ref := copy.get("$ref"):
            if ref not in self._uses:
                self._waiting.append((ref, depth))
            self._uses.setdefault(ref, []).append(copy)
        for key in ("anyOf", "allOf"):
            if key in schema:
                copy[key] = [self._copy(each, depth) for each in schema[key]]
        if depth < self._depth:
            self._copy_inside(schema, copy, depth + 1)
        elif "items" in schema:
            copy["items"] = {}
        return copy

    def _copy_inside(self, schema: Node, copy: Node, depth: int) -> None:
        declared = schema.get("properties", {})
        keys = _keys(declared)
        self._renamed |= any(key != name for name, key in keys.items())
        hidden = {name for name, each in declared.items() if self._schemas.follow(each).get("readOnly")}
        if "properties" in schema:
            shown = (name for name in declared if name not in hidden)
            copy["properties"] = {keys[name]: self._copy(declared[name], depth) for name in shown}
        if declared:  # a model cannot know what to give for a name that is required and not described
            hidden |= set(schema.get("required", ())) - declared.keys()
        if required := [keys.get(name, name) for name in schema.get("required", ()) if name not in hidden]:
            copy["required"] = list(dict.fromkeys(required))
        self._room -= sum(len(name) + 4 for name in (*declared, *required))
        for key in ("items", "additionalProperties"):
            if key in schema:
                copy[key] = schema[key] if isinstance(schema[key], bool) else self._copy(schema[key], depth)
        if "prefixItems" in schema:
            copy["prefixItems"] = [self._copy(each, depth) for each in schema["prefixItems"]]


def _keys(properties: Node) -> dict[str, str]:
    return dict(zip(properties, safe_names(list(properties), keys=True), strict=True))


def restore_keys(value: Any, schema: Node, schemas: Schemas) -> Any:
    """Give the keys in a model's value the names that the service knows."""
    if not isinstance(value, dict | list):
        return value
    branches = list(schemas.branches(schema))
    if isinstance(value, list):
        items = {
            "anyOf": [each for b in branches for each in (b.get("items", {}), *b.get("prefixItems", ()))]
        }
        return [restore_keys(item, items, schemas) for item in value]
    tables = [{key: name for name, key in _keys(b.get("properties", {})).items()} for b in branches]
    tables.sort(key=lambda table: len(table.keys() & value.keys()))  # the closest alternative wins
    names = {key: name for table in tables for key, name in table.items()}
    restored = {}
    for key, item in value.items():
        name = names.get(key, key)
        inner = [b.get("properties", {}).get(name, b.get("additionalProperties")) for b in branches]
        restored[name] = restore_keys(item, {"anyOf": [s for s in inner if isinstance(s, dict)]}, schemas)
    return restored
