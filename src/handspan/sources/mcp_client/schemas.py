"""Mends a server's schema that is not valid, which would fail every call, and often every model request."""

from typing import Any

import jsonschema_rs

from handspan.models.schemas import Schema, resolve, rewrite
from handspan.tools.schema import SchemaValidator
from handspan.types.errors import BadTool


def usable_schema(given: Schema) -> Schema:
    """The schema without the rules that cannot be read. The server still checks its own input."""
    schema = {"type": "object", "properties": {}} | given
    if _compiles(schema):
        return schema

    def is_sound(keyword: str, value: Any) -> bool:
        if keyword == "$ref":
            return str(value).startswith("#") and resolve(value, schema) is not None
        if keyword == "pattern":
            return _compiles({keyword: value})
        return keyword != "$schema" and jsonschema_rs.meta.is_valid({keyword: value})

    mended: Schema = rewrite(schema, lambda node: {k: v for k, v in node.items() if is_sound(k, v)})
    return mended


def _compiles(schema: Schema) -> bool:
    try:
        SchemaValidator("", schema)
    except BadTool:
        return False
    return True
