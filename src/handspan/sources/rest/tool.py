"""One operation as a tool."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from handspan.net.fetch import Request
from handspan.sources.http.address import Address
from handspan.sources.http.encodings import (
    checked_header,
    checked_segment,
    escape,
    escape_cookie,
    escape_literal,
)
from handspan.sources.http.exchange import READ_METHODS, RequestTool
from handspan.sources.http.expressions import FromContext
from handspan.sources.http.headers import Headers, HeaderTemplates
from handspan.sources.http.templates import Values
from handspan.sources.rest.auth import Credentials
from handspan.sources.rest.bodies import BodyPlan, folded
from handspan.sources.rest.document import Node
from handspan.sources.rest.fitting import fit, restore_keys
from handspan.sources.rest.operations import PLACEHOLDER, Operation, Parameter, identity
from handspan.sources.rest.pins import Pins
from handspan.sources.rest.schemas import Schemas
from handspan.sources.rest.styles import in_pairs, in_text
from handspan.sources.selection import safe_names
from handspan.types.context import Context
from handspan.types.errors import InvalidArguments

_WHOLE_BODY = "whole body"


@dataclass(frozen=True)
class Service:
    """What the tools of one document share."""

    schemas: Schemas
    credentials: Credentials
    headers: HeaderTemplates
    pins: Pins


class OperationTool(RequestTool):
    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.name, self.description = operation.id, operation.description
        self.effect = "read" if operation.method in (*READ_METHODS, "QUERY") else "write"

    def prepare(self, service: Service, address: Address) -> None:
        """The costly part, which is done only for the tools that were chosen."""
        operation = self.operation
        self._service, self._address = service, address
        self._path, _, self._fixed_query = operation.path.partition("#")[0].partition("?")
        self._accept = operation.accept()
        self._credentials = service.credentials.choose(operation.security)
        self.label = address.label.rstrip("/") + self._path

        reserved = {identity(each.place, each.name) for each in service.credentials.schemes.values()}
        reserved |= {identity("header", name) for name in service.headers.templates}
        declared = operation.parameters()
        self._pinned = [(each, pin) for each in declared if (pin := service.pins.find(each.place, each.name))]
        reserved |= {identity(each.place, each.name) for each, _ in self._pinned}
        inputs = [
            replace(each, schema=_described(service.schemas.clean(each.schema), each))
            for each in declared
            if identity(each.place, each.name) not in reserved
        ]
        self._set_schema([*inputs, *self._body_inputs()])
        self._reserved = {folded(each.name) for each, _ in self._pinned}
        self._reserved |= {folded(each.name) for each, _ in self._credentials if each.place != "header"}
        slots = [*service.headers.slots, *(s for _, each in self._credentials for s in each.template.slots)]
        self.takes_context = bool(self._pinned) or any(isinstance(slot, FromContext) for slot in slots)

    def _body_inputs(self) -> list[Parameter]:
        body = self.operation.body()
        self._body = plan = BodyPlan(body, self._service.schemas) if body else None
        self._is_flat = False
        self._with_body: list[str] = []
        if plan is None:
            return []
        self._body_names = names = sorted(plan.field_names())
        pinned = {name: pin for name in names if (pin := self._service.pins.find("body", name))}
        self._pinned += [(Parameter(name, "body"), pin) for name, pin in pinned.items()]
        self._is_flat = plan.fields() is not None
        if pinned:
            plan.hide(pinned)
        if not self._is_flat:
            return [Parameter("body", _WHOLE_BODY, plan.schema, required=plan.required)]
        required = plan.schema.get("required", ())
        return [Parameter(k, "body", v, required=k in required) for k, v in (plan.fields() or {}).items()]

    def _set_schema(self, inputs: Sequence[Parameter]) -> None:
        first = {each.name: each for each in reversed(inputs)}
        wanted = [each.name if first[each.name] is each else _qualified(each) for each in inputs]
        self._inputs = dict(zip(safe_names(wanted, keys=True), inputs, strict=True))
        required = [key for key, each in self._inputs.items() if each.required]
        properties = {key: each.schema for key, each in self._inputs.items()}
        if self._is_flat and self._body and not self._body.required:
            self._with_body = [key for key in required if self._inputs[key].place == "body"]
            required = [key for key in required if key not in self._with_body]
            for key in self._with_body:
                about = self._service.schemas.follow(properties[key]).get("description", "")
                properties[key] = properties[key] | {
                    "description": f"Required to send a body. {about}".strip()
                }
        fitted, self._renamed = fit(properties, self._service.schemas)
        is_open = (
            self._is_flat and self._body and self._body.schema.get("additionalProperties", False) is not False
        )
        self.schema = {
            "type": "object",
            **fitted,
            "required": required,
            "additionalProperties": bool(is_open),
        }

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        def is_blank(key: str) -> bool:  # null means "not given", except in a body, where it clears a field
            each = self._inputs.get(key)
            return bool(each and arguments[key] is None and each.place != "body" and not each.required)

        given = super().validate({key: value for key, value in arguments.items() if not is_blank(key)})
        missing = [key for key in self._with_body if key not in given]
        if missing and any(key not in self._inputs or self._inputs[key].place == "body" for key in given):
            raise InvalidArguments(f"Invalid arguments. These are required too: {', '.join(missing)}.")
        return given

    async def request(self, ctx: Context[Any]) -> Request:
        values = Values(ctx)
        draft = _Draft(self._service.headers.fill(values))
        draft.headers.setdefault("Accept", self._accept)
        for key in dict.fromkeys([*self._inputs, *ctx.arguments]):  # some uploads need the declared order
            if key in ctx.arguments:
                draft.put(*self._checked(key, ctx.arguments[key]))
        pinned: Node = {}
        for parameter, pin in self._pinned:
            if parameter.place == "body":
                pinned[parameter.name] = await pin.value(values)
            else:
                draft.put(parameter, await pin.value(values))
        for scheme, secret in self._credentials:
            draft.put(Parameter(scheme.name, scheme.place), secret.written(scheme, values))

        path = "/".join(map(draft.segment, self._path.split("/")))
        query = "&".join(filter(None, [draft.filled(self._fixed_query), *draft.query]))
        url = self._address.fill(values, draft.headers, path, query)
        body = None
        if self._body and (draft.body is not None or pinned or self._body.required):
            body = self._body.encode({} if draft.body is None else draft.body, pinned, draft.headers)
        return Request(
            self.operation.method, url, draft.headers, body, values.secrets, self.effect != "write"
        )

    def _checked(self, key: str, value: Any) -> tuple[Parameter, Any]:
        """A name that the model makes up, in an open object, must not pass for a pinned one."""
        parameter = self._inputs.get(key) or Parameter(key, "body", {})
        if self._renamed:
            value = restore_keys(value, parameter.schema, self._service.schemas)
        made_up = [] if key in self._inputs else [key]
        if isinstance(value, dict) and parameter.place == _WHOLE_BODY:
            made_up += [name for name in value if name not in self._body_names]
        elif isinstance(value, dict) and parameter.place in ("query", "cookie"):
            made_up += [
                name for name, _ in in_pairs(parameter, value) if folded(name) != folded(parameter.name)
            ]
        for name in made_up:
            if folded(name) in self._reserved:
                raise InvalidArguments(f"Leave out {name!r}: the application sets that.")
        return parameter, value


class _Draft:
    """A request in the making."""

    def __init__(self, headers: Headers) -> None:
        self.headers = headers
        self.query: list[str] = []
        self.body: Any = None
        self._path: dict[str, str] = {}

    def put(self, parameter: Parameter, value: Any) -> None:
        match parameter.place:
            case "path":
                self._path[parameter.name] = in_text(parameter, value)
            case "header":
                self.headers[parameter.name] = checked_header(parameter.name, in_text(parameter, value, str))
            case "query":
                self.query += [f"{escape(name)}={text}" for name, text in in_pairs(parameter, value)]
            case "cookie":
                cookies = [
                    f"{escape(name)}={text}" for name, text in in_pairs(parameter, value, escape_cookie)
                ]
                self.headers["Cookie"] = "; ".join([*self.headers.getall("Cookie", []), *cookies])
            case "body":
                self.body = self.body or {}
                self.body[parameter.name] = value
            case _:
                self.body = value

    def filled(self, template: str) -> str:
        pieces = enumerate(PLACEHOLDER.split(template))
        return "".join(self._path.get(each, "") if n % 2 else escape_literal(each) for n, each in pieces)

    def segment(self, template: str) -> str:
        return checked_segment(self.filled(template)) if "{" in template else self.filled(template)


def _described(schema: Node, parameter: Parameter) -> Node:
    return schema | {"description": parameter.description} if parameter.description else schema


def _qualified(parameter: Parameter) -> str:
    return "request_body" if parameter.place == _WHOLE_BODY else f"{parameter.place}_{parameter.name}"
