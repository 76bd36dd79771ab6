"""Parameters that nothing explains, and names and schemas that a provider would refuse."""

from collections.abc import Iterator
from typing import Any

from handspan.lint.finding import Finding
from handspan.models.schemas import Schema, rewrite, safe_name, tool_schema, with_plain_keys
from handspan.tools.base import Tool
from handspan.tools.schema import SchemaValidator
from handspan.types.errors import BadTool

_DRAFT = "https://json-schema.org/draft/2020-12/schema"


def undescribed(schema: Schema) -> list[str]:
    """A parameter that is a model or an enum may have its description there, or on each of its fields."""
    definitions = {
        f"#/{key}/{name}": each
        for key in ("$defs", "definitions")
        for name, each in schema.get(key, {}).items()
    }

    def explained(node: Any, depth: int) -> bool:
        if not isinstance(node, dict) or depth == 0:
            return False
        if str(node.get("description") or "").strip() or "const" in node:
            return True
        fields = node.get("properties", {}).values()
        inner = [definitions.get(node.get("$ref", "")), node.get("items")]
        inner += [each for key in ("anyOf", "oneOf", "allOf") for each in node.get(key, ())]
        by_fields = bool(fields) and all(explained(each, depth - 1) for each in fields)
        return by_fields or any(explained(each, depth - 1) for each in inner)

    return [name for name, node in schema["properties"].items() if not explained(node, 5)]


def explains_input(tool: Tool) -> bool:
    """Whether the parameters that matter are described: the required ones or, with none, all."""
    sent = tool_schema(tool.schema)
    return set(undescribed(sent)).isdisjoint(sent.get("required") or sent["properties"])


def check_validity(tool: Tool) -> Finding | None:
    """The other checks take a valid schema for granted."""
    try:
        SchemaValidator(tool.name, tool.schema)
    except BadTool as error:
        message = str(error).partition(": its ")[2] or str(error)
        return Finding(
            tool.name, "error", "schema", f"The {message}", "Correct the schema where it is written."
        )
    kind = tool.schema.get("type", "object") if isinstance(tool.schema, dict) else tool.schema
    if "object" not in (kind if isinstance(kind, list) else [kind]):
        fix = "Make the root {type: object}, and put the value under one of its properties."
        return Finding(
            tool.name, "error", "schema", f"The root is {kind!r}, but arguments are an object.", fix
        )
    return None


def check_schema(tool: Tool) -> Iterator[Finding]:
    name, schema = tool.name, tool.schema
    sent = tool_schema(schema)
    if missing := undescribed(sent):
        fix = "Give each a description in the schema or spec; for a function, under Args: in its docstring."
        yield Finding(name, "warning", "parameter", f"No description for: {_listed(missing)}.", fix)
    if schema.get("$schema", _DRAFT) != _DRAFT:  # providers read it as the current draft, whatever it says
        try:
            SchemaValidator(name, {key: value for key, value in schema.items() if key != "$schema"})
        except BadTool as error:
            message = f"The schema is valid only in an older draft: {str(error).partition('Schema: ')[2]}"
            yield Finding(name, "error", "schema", message, "Write it in JSON Schema 2020-12.")
    if unknown := [key for key in sent.get("required", ()) if key not in sent["properties"]]:
        message = f"Required, but not among the properties: {_listed(unknown)}."
        yield Finding(name, "error", "schema", message, "Add each to properties, or take it out of required.")
    for message, fix in _repairs(name, schema):
        yield Finding(name, "warning", "schema", message, fix)


def _repairs(name: str, schema: Schema) -> Iterator[tuple[str, str]]:
    """What handspan changes so that the request is accepted, at some cost to what the model sees."""
    if safe_name(name) != name:
        yield (
            f"Providers refuse this name, so the model sees {safe_name(name)}.",
            "Use up to 64 letters, digits, _ and -, starting with a letter. Set it with name=.",
        )
    if keywords := [key for key in ("anyOf", "oneOf", "allOf", "not", "enum") if key in schema]:
        yield (
            f"Providers refuse {keywords[0]} at the root, so the model sees a looser schema than is checked.",
            "Make the root a plain object: move the choice into a property, or make a tool of each form.",
        )
    if renamed := with_plain_keys(schema)[1]:
        yield (
            f"Claude refuses these parameter names, so it sees them respelled: {_listed(list(renamed))}.",
            "Name parameters with up to 64 letters, digits, _, . and -.",
        )
    bare: list[Schema] = []

    def note(node: Schema) -> Schema:
        if node.get("type") == "array" and not node.keys() & {"items", "prefixItems"}:
            bare.append(node)
        return node

    rewrite(schema, note)
    if bare:
        yield (
            "OpenAI refuses an array without items, so the model is told that it may hold anything.",
            "Give the array its items, as list[str] does.",
        )


def _listed(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
