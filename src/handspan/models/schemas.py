"""Fits names and JSON Schemas to a provider's rules. Arguments are still checked against the originals."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from zlib import crc32

Schema = dict[str, Any]

_HOLDS_MAP = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}
_HOLDS_SCHEMAS = {
    *("items", "prefixItems", "additionalProperties", "propertyNames", "contains"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
}
_NOT_AT_ROOT = {"$ref", "$schema", "anyOf", "oneOf", "allOf", "not", "enum", "const", "if", "then", "else"}
_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"),
    *("$ref", "$defs", "definitions", "title", "description"),
}


@lru_cache(maxsize=4096)
def safe_name(name: str) -> str:
    """A tool name that every provider takes. It depends on the name alone, so it holds for old calls too."""
    return name if re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name) else _respelled(name)


def _respelled(name: str) -> str:
    stem = re.sub(r"[^a-zA-Z0-9_]+", "_", name).strip("_")
    stem = stem if stem[:1].isalpha() else f"_{stem}"
    return f"{stem[:55]}_{crc32(name.encode(errors='replace')):08x}"


def rewrite(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """Copy a schema, passing each schema inside it, and then itself, through `change`."""
    if isinstance(schema, list):
        return [rewrite(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLDS_SCHEMAS:
            copy[keyword] = rewrite(value, change)
        elif keyword in _HOLDS_MAP and isinstance(value, dict):
            copy[keyword] = {key: rewrite(each, change) for key, each in value.items()}
    return change(copy)


def tool_schema(schema: Schema) -> Schema:
    """Give a schema the plain object root, and its arrays the `items`, that providers insist on."""
    flat: Schema = rewrite(_flat_root(schema, schema, ()), _with_items)
    return flat


def _with_items(schema: Schema) -> Schema:
    return {**schema, "items": {}} if schema.get("type") == "array" and "items" not in schema else schema


def _flat_root(schema: Any, root: Schema, visiting: tuple[str, ...]) -> Schema:
    """Merge a root's branches into one object, which accepts all that any of them does."""
    if not isinstance(schema, dict):
        schema = {}
    flat = {key: value for key, value in schema.items() if key not in _NOT_AT_ROOT}
    flat |= {"type": "object", "properties": dict(schema.get("properties", {}))}
    required = list(schema.get("required", ()))
    parts = [_flat_root(part, root, visiting) for part in schema.get("allOf", ())]
    if (reference := schema.get("$ref")) and reference not in visiting:
        parts.append(_flat_root(resolve(reference, root), root, (*visiting, reference)))
    for part in parts:
        flat["properties"] = part["properties"] | flat["properties"]
        required += part.get("required", ())
    for keyword in ("anyOf", "oneOf"):
        branches = [_flat_root(branch, root, visiting) for branch in schema.get(keyword, ())]
        forms: dict[str, list[Any]] = {}
        for branch in branches:
            for key, form in branch["properties"].items():
                if form not in forms.setdefault(key, []):
                    forms[key].append(form)
        merged = {key: each[0] if len(each) == 1 else {"anyOf": each} for key, each in forms.items()}
        flat["properties"] = merged | flat["properties"]
        needs = [branch.get("required", []) for branch in branches]
        required += [key for need in needs[:1] for key in need if all(key in other for other in needs)]
        if needs and all(needs) and any(need != needs[0] for need in needs):
            note = "Give one of these sets: " + "; ".join(", ".join(need) for need in needs) + "."
            flat["description"] = f"{flat.get('description', '')} {note}".lstrip()
    if required:
        flat["required"] = list(dict.fromkeys(required))
    return flat


def resolve(reference: str, root: Schema) -> Any:
    found: Any = root
    for step in reference.split("/")[1:]:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found


def with_plain_keys(schema: Schema) -> tuple[Schema, dict[str, str]]:
    """Respell the property names that Claude refuses, such as `ids[]`. Also give each one's new name."""
    renamed: dict[str, str] = {}

    def plain(key: str) -> str:
        if re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key):
            return key
        return renamed.setdefault(key, _respelled(key))

    def change(node: Schema) -> Schema:
        if isinstance(node.get("properties"), dict):
            node["properties"] = {plain(key): value for key, value in node["properties"].items()}
        if isinstance(node.get("required"), list):
            node["required"] = [plain(key) for key in node["required"]]
        return node

    return rewrite(schema, change), renamed


def rename_keys(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(key, key): rename_keys(each, names) for key, each in value.items()}
    return [rename_keys(each, names) for each in value] if isinstance(value, list) else value


class _NotStrict(Exception):
    pass


def strict_schema(schema: Schema, *, all_required: bool) -> Schema | None:
    """Write a schema in the subset that a provider can enforce, or give None if that would change it.

    Bounds and formats move into the description, and the loop checks them. OpenAI needs `all_required`;
    Claude allows optional properties, but no recursion.
    """

    def close(node: Schema) -> Schema:
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        if "$ref" in node:
            return {"$ref": node["$ref"]}
        if not node.keys() & {"type", "anyOf", "enum", "const"} or node.keys() & {"allOf", "prefixItems"}:
            raise _NotStrict
        if node.get("type") == "array" and not node.get("items"):
            raise _NotStrict
        if "object" in node.get("type", ""):
            properties = node.get("properties")
            if not properties or node.get("additionalProperties") or "patternProperties" in node:
                raise _NotStrict
            node["additionalProperties"] = False
            if all_required:
                optional = properties.keys() - set(node.get("required", ()))
                if not all(_null_by_default(properties[key]) for key in optional):
                    raise _NotStrict
                node["required"] = list(properties)
        node.pop("discriminator", None)
        if notes := [f"{key}: {node.pop(key)}" for key in tuple(node) if key not in _STRICT_KEYWORDS]:
            node["description"] = f"{node.get('description', '')} ({', '.join(notes)})".lstrip()
        return node

    if not all_required and _is_recursive(schema):
        return None
    try:
        closed: Schema = rewrite(_flat_root(schema, schema, ()), close)
    except _NotStrict:
        return None
    return closed


def _null_by_default(closed: Any) -> bool:
    """Whether writing null says the same as leaving the property out."""
    return isinstance(closed, dict) and "default: None" in closed.get("description", "")


def _is_recursive(root: Schema) -> bool:
    from graphlib import CycleError, TopologicalSorter

    def references(schema: Any) -> set[str]:
        found: set[str] = set()

        def note(node: Schema) -> Schema:
            if "$ref" in node:
                found.add(node["$ref"])
            return node

        rewrite(schema, note)
        return found

    try:
        TopologicalSorter({each: references(resolve(each, root)) for each in references(root)}).prepare()
    except CycleError:
        return True
    return False
