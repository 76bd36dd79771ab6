"""`http_tool`: a tool declared as one HTTP request."""

import re
from collections.abc import Mapping
from typing import Any, Unpack

from handspan.net.fetch import MAX_BYTES, Request
from handspan.sources.http.address import Address
from handspan.sources.http.body import Body
from handspan.sources.http.encodings import query_string
from handspan.sources.http.exchange import READ_METHODS, RequestTool, checked_max_bytes, compile_select
from handspan.sources.http.expressions import FromContext
from handspan.sources.http.headers import HeaderTemplates, note_credential
from handspan.sources.http.templates import Template, Values, arguments_schema
from handspan.tools.base import Options
from handspan.types.context import Context
from handspan.types.errors import ConfigError


class HttpTool(RequestTool):
    def __init__(
        self,
        url: str,
        method: str,
        query: Mapping[str, Any] | None,
        headers: Mapping[str, Any] | None,
        body: Any,
    ) -> None:
        if not re.fullmatch("[A-Za-z]+", str(method)):
            raise ConfigError(f"{method!r} is not an HTTP method, such as GET or POST.")
        if not isinstance(query, Mapping | None):
            raise ConfigError("query must map names to values.")
        self._method = method.upper()
        self._address = Address(url)
        self._query = Template(query or {})
        self._headers = HeaderTemplates(headers)
        slots = [*self._address.slots, *self._query.slots, *self._headers.slots]
        self._body = None
        if body is not None:
            given = {str(name).lower(): str(value) for name, value in (headers or {}).items()}
            self._body = Body(body, given.get("content-type", ""))
            slots += self._body.slots
        for fields in (query, body):
            for name, value in fields.items() if isinstance(fields, Mapping) else ():
                note_credential(str(name), value)
        self.schema, self._defaults = arguments_schema(slots)
        self.label = self._address.label
        self.effect = "read" if self._method in READ_METHODS else "write"
        self.takes_context = any(isinstance(slot, FromContext) for slot in slots)

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        # Models write null for "not given". Defaults go in, so that `authorize` sees what will be sent.
        optional = self.schema["properties"].keys() - self.schema["required"]
        given = {key: value for key, value in arguments.items() if value is not None or key not in optional}
        return self._defaults | super().validate(given)

    async def request(self, ctx: Context[Any]) -> Request:
        values = Values(ctx)
        headers = self._headers.fill(values)
        url = self._address.fill(values, headers, query=query_string(self._query.fill(values)))
        body = self._body.fill(values, headers) if self._body else None
        return Request(self._method, url, headers, body, values.secrets, repeatable=self.effect != "write")


def http_tool(  # type: ignore[misc]  # `name` and `description` are options too
    name: str,
    description: str,
    url: str,
    method: str = "GET",
    *,
    query: Mapping[str, Any] | None = None,
    headers: Mapping[str, Any] | None = None,
    body: Any = None,
    select: str | None = None,
    max_bytes: int = MAX_BYTES,
    **options: Unpack[Options],
) -> HttpTool:
    """Make a tool of one request, whose URL, query, headers and body may hold templates.

    Args:
        body: A mapping or a list, sent as JSON unless `Content-Type` names a form; or text.
        select: A JMESPath expression that trims a JSON reply.
        max_bytes: Reading stops after this much of the reply, decompressed.
    """
    try:
        made = HttpTool(url, method, query, headers, body)
        made.select, made.max_bytes = compile_select(select), checked_max_bytes(max_bytes)
    except ConfigError as error:
        raise ConfigError(f"Tool {name!r}: {error}") from None
    except UnicodeEncodeError:
        raise ConfigError(f"Tool {name!r}: a template holds a lone surrogate. Remove it.") from None
    made.name, made.description = name, description
    return made.configure(**options)
