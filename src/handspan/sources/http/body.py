"""The body of a request, from its template."""

import html
import re
from collections.abc import Callable, Mapping
from typing import Any

import aiohttp
import msgspec

from handspan.sources.http import encodings
from handspan.sources.http.encodings import FORM, JSON, MULTIPART, as_text, escape, to_json
from handspan.sources.http.expressions import Argument, Slot, parse
from handspan.sources.http.headers import Headers
from handspan.sources.http.templates import Template, Values
from handspan.types.errors import ConfigError


class Body:
    """Mappings and lists are JSON or a form. In text, values are escaped for the type of the text."""

    def __init__(self, source: Any, content_type: str) -> None:
        self._template = Template(source)
        self.slots: list[Slot] = self._template.slots
        self._parts = parse(source) if isinstance(source, str) else None
        match self._parts:
            case [Argument(type="json")]:  # the model gives the whole body, which is data and not text
                self._parts = None
        self._content_type = content_type or self._implied_type()
        self._kind = encodings.bare_type(self._content_type)
        if self._parts is None and not encodings.is_json(self._kind):
            if self._kind not in (FORM, MULTIPART) or not isinstance(source, Mapping):
                raise ConfigError(f"A body of type {self._kind} cannot be made from this. Give it as text.")
        elif self._kind == MULTIPART:
            raise ConfigError("A multipart body must map field names to values.")
        elif self._parts is not None and encodings.is_json(self._kind):
            try:
                msgspec.json.decode(self._json_text(lambda slot: "x"))
            except (ValueError, RecursionError) as error:
                raise ConfigError(f"The body is not JSON ({error}). Mend it, or set Content-Type.") from None

    def _implied_type(self) -> str:
        if self._parts is None:
            return JSON
        first = self._parts[0].lstrip()[:1] if self._parts and isinstance(self._parts[0], str) else ""
        return {"{": JSON, "[": JSON, "<": "application/xml"}.get(first, "text/plain; charset=utf-8")

    def fill(self, values: Values, headers: Headers) -> bytes | aiohttp.Payload:
        if self._kind == MULTIPART:
            headers.pop("Content-Type", None)  # the form sets it, with its boundary
            return encodings.multipart(encodings.repeated(self._template.fill(values)))
        headers["Content-Type"] = self._content_type
        if self._parts is None:
            value = self._template.fill(values)
            return encodings.query_string(value).encode() if self._kind == FORM else to_json(value)
        if encodings.is_json(self._kind):
            return self._json_text(values.get).encode()
        if self._kind.endswith(("/xml", "+xml", "/html")):
            return values.text(self._parts, html.escape).encode()
        return values.text(self._parts, escape if self._kind == FORM else str).encode()

    def _json_text(self, value_of: Callable[[Slot], Any]) -> str:
        pieces, in_string = [], False
        for part in self._parts or ():
            if isinstance(part, str):
                in_string ^= re.sub(r"\\.", "", part).count('"') % 2 == 1
                pieces.append(part)
            elif in_string:
                pieces.append(to_json(as_text(value_of(part)))[1:-1].decode())
            else:
                pieces.append(to_json(value_of(part)).decode())
        return "".join(pieces)
