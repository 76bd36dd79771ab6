"""A request body: the schema that the model fills, and the bytes that are sent."""

import base64
import mimetypes
from collections.abc import Collection, Iterator
from typing import Any

import aiohttp

from handspan.sources.http import encodings
from handspan.sources.http.encodings import FORM, JSON, MULTIPART, File, as_text, bare_type, escape
from handspan.sources.http.headers import Headers
from handspan.sources.rest.document import Node, mapping
from handspan.sources.rest.operations import Body, Parameter
from handspan.sources.rest.schemas import Schemas, alternatives, types_of
from handspan.sources.rest.styles import in_pairs
from handspan.types.errors import InvalidArguments

MAX_NESTED_CHOICES = 8

# The model supplies a file's content. It can never name a file on this machine.
_TEXT = {"type": "string"}
_FILE: Node = {
    "anyOf": [
        {"type": "string", "description": "The file's content, as text."},
        {
            "type": "object",
            "properties": {"filename": _TEXT, "text": _TEXT, "base64": _TEXT},
            "additionalProperties": False,
        },
    ]
}


class BodyPlan:
    def __init__(self, body: Body, schemas: Schemas) -> None:
        self.required, self._encoding, self._schemas = body.required, body.encoding, schemas
        self._content_type = body.content_type
        self._kind = bare_type(body.content_type)
        self._files: set[str] = set()
        schema = schemas.follow(schemas.clean(body.schema))
        is_binary = self._is_file(schema)
        if "*" in self._kind:
            is_json = not is_binary and self._kind in ("*/*", "application/*", "application/*+json")
            self._content_type = self._kind = JSON if is_json else "application/octet-stream"
        self._is_raw = not (
            self._kind in (FORM, MULTIPART) or (encodings.is_json(self._kind) and not is_binary)
        )
        if self._is_raw:
            is_text = self._kind.startswith("text/") or self._kind.endswith(("xml", "json", "yaml"))
            schema = (_TEXT if is_text else _FILE) | {"description": f"The request's body, as {self._kind}."}
        elif not encodings.is_json(self._kind):
            schema = self._as_form(schema)
        choices = [each for each in schema.get("anyOf", ()) if each.get("type") != "null"]
        if len(choices) == 1 and "properties" not in schema:  # "this or null" is just an optional body
            schema = schemas.follow(choices[0])
        self.schema = {"description": body.description} | schema if body.description else schema

    def _is_file(self, schema: Node) -> bool:
        return any(branch.get("format") == "binary" for branch in self._schemas.branches(schema))

    def _as_form(self, schema: Node) -> Node:
        shown: Node = {}
        for branch in self._schemas.branches(schema) if self._kind == MULTIPART else ():
            for name, field in mapping(branch.get("properties")).items():
                text = self._schemas.follow(field).get("description")
                about = {"description": text} if text else {}
                if any(self._is_file(each.get("items", {})) for each in self._schemas.branches(field)):
                    shown[name] = {"type": "array", "items": _FILE} | about
                elif self._is_file(field):
                    shown[name] = _FILE | about
        self._files = set(shown)
        if "properties" in schema:
            declared: Node = schema["properties"]
            schema = schema | {"properties": {name: shown.get(name, each) for name, each in declared.items()}}
        return schema | {"type": "object"}

    def fields(self) -> Node | None:
        """The fields, if the body is one plain object, so that each can be an argument of its own."""
        is_plain = set(types_of(self.schema)) <= {"object", "null"} and not alternatives(self.schema)
        if not is_plain or not self.schema.get("properties"):
            return None
        declared = mapping(self.schema["properties"]).items()
        return {name: each for name, each in declared if not self._schemas.follow(each).get("readOnly")}

    def field_names(self) -> set[str]:
        """At the top level: of any alternative, and of the items of a list."""
        return {name for shape in self._shapes() for name in shape.get("properties", ())}

    def _shapes(self) -> Iterator[Node]:
        for branch in self._schemas.branches(self.schema):
            yield branch
            yield from self._schemas.branches(branch.get("items", {}))

    def hide(self, names: Collection[str]) -> None:
        self.schema = self._without(self.schema, names, MAX_NESTED_CHOICES)

    def _without(self, schema: Node, names: Collection[str], depth: int) -> Node:
        schema = dict(self._schemas.follow(schema)) if depth else {}
        if "properties" in schema:
            schema["properties"] = {k: v for k, v in schema["properties"].items() if k not in names}
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name not in names]
        if "items" in schema:
            schema["items"] = self._without(schema["items"], names, depth - 1)
        for key in schema.keys() & {"anyOf", "allOf"}:
            schema[key] = [self._without(each, names, depth // 2) for each in schema[key]]
        return schema

    def encode(self, value: Any, pinned: Node, headers: Headers) -> bytes | aiohttp.Payload:
        value = _with_pinned(value, pinned)
        if self._kind == MULTIPART:
            headers.pop("Content-Type", None)
            return encodings.multipart(self._parts(value))
        headers.setdefault("Content-Type", encodings.checked_header("Content-Type", self._content_type))
        if self._is_raw:
            return _file("body", value).content
        if self._kind != FORM:
            return encodings.to_json(value)
        pairs = (pair for name, item in value.items() for pair in self._pairs(name, item, pinned))
        return "&".join(f"{escape(name)}={text}" for name, text in pairs).encode()

    def _pairs(self, name: str, value: Any, pinned: Node) -> list[tuple[str, str]]:
        rules = mapping(self._encoding.get(name))
        is_json = isinstance(value, dict) and not rules.keys() & {"style", "explode"}
        style = "json" if is_json else str(rules.get("style", "form"))
        field = Parameter(name, "body", style=style, explode=rules.get("explode", style == "form") is True)
        return [pair for pair in in_pairs(field, value) if name in pinned or pair[0] not in pinned]

    def _parts(self, fields: Node) -> Iterator[tuple[str, Any]]:
        for name, value in fields.items():
            if isinstance(value, list) and mapping(self._encoding.get(name)).get("explode") is False:
                value = value if name in self._files else ",".join(map(as_text, value))
            for _, item in encodings.repeated({name: value}):
                yield name, _file(name, item) if name in self._files else item


def _with_pinned(value: Any, pinned: Node) -> Any:
    """Some servers match names in any letter case, so a lookalike of a pinned field goes too."""
    if not pinned or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_with_pinned(item, pinned) for item in value]
    taken = {folded(name) for name in pinned}
    return {name: item for name, item in value.items() if folded(name) not in taken} | pinned


def folded(name: str) -> str:
    """What is left of a name once servers have dropped its case, its separators and its brackets."""
    return "".join(filter(str.isalnum, name.lstrip("[").partition("[")[0].casefold()))


def _file(field: str, value: Any) -> File:
    given = value if isinstance(value, dict) else {"text": value}
    name = as_text(given.get("filename") or field)
    if ("text" in given) == ("base64" in given):
        raise InvalidArguments(f"{field}: give the file's content as either text or base64.")
    if "text" in given:
        return File(name, as_text(given["text"]).encode(), mimetypes.guess_type(name)[0] or "text/plain")
    try:
        content = base64.b64decode("".join(as_text(given["base64"]).split()), validate=True)
    except ValueError:
        raise InvalidArguments(f"{field}: this is not valid base64.") from None
    return File(name, content, mimetypes.guess_type(name)[0] or "application/octet-stream")
