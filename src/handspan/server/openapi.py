"""The OpenAPI document, made from the same table and types that serve the requests."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from handspan import __version__
from handspan.server.http import Operation
from handspan.server.wire import Failure, Resume, Start

_TEXT = {"type": "string"}


def describe(title: str, operations: Sequence[Operation], bearer: bool) -> dict[str, Any]:
    used = (
        kind for each in operations for kind in (each.returns, each.body, each.query, each.events) if kind
    )
    kinds = list(dict.fromkeys([Failure, *used]))
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(kinds, schemas, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for each in operations:
        path = each.path.replace(":path}", "}")
        fields = components[each.query.__name__]["properties"] if each.query else {}
        described = {
            "operationId": each.handler.__name__,
            "summary": (each.handler.__doc__ or "").partition("\n")[0],
            "parameters": _parameters(each, path, fields),
            "responses": _responses(each, schema_of),
        }
        if each.body:
            described["requestBody"] = {"required": True, "content": _json(schema_of[each.body])}
        if path == "/health":
            described["security"] = []
        paths.setdefault(path, {})[each.method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": __version__},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] if bearer else [],
    }


def _parameters(operation: Operation, path: str, fields: dict[str, Any]) -> list[dict[str, Any]]:
    found = [
        {"name": n, "in": "path", "required": True, "schema": _TEXT} for n in re.findall(r"{(\w+)}", path)
    ]
    found += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    if path.endswith("/events"):
        found.append({"name": "Last-Event-ID", "in": "header", "schema": _TEXT})
    return found


def _responses(operation: Operation, schema_of: dict[Any, Any]) -> dict[str, Any]:
    content = _json(schema_of[operation.returns]) if operation.returns else {}
    responses: dict[str, Any] = {}
    if operation.body in (Start, Resume):
        responses["202"] = {"description": "The run is under way.", "content": dict(content)}
    if operation.events:
        content["text/event-stream"] = {"schema": schema_of[operation.events]}
    if content:
        about = "Done. In a stream, the schema is that of each event's data." if operation.events else "Done."
        responses["200"] = {"description": about, "content": content}
    if not content or operation.path.endswith("/events"):
        responses["204"] = {"description": "Nothing more to say."}
    return responses | {
        "default": {"description": "Refused or failed.", "content": _json(schema_of[Failure])}
    }


def _json(schema: Any) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}
