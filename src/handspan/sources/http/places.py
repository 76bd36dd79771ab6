"""The URL, the headers and the body of a request, each from its template."""

import base64
import html
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from handspan.runtime.secrets import is_secret_name, register_secret
from handspan.sources.http import encodings
from handspan.sources.http.encodings import FORM, JSON, MULTIPART, as_text, escape, escape_literal, to_json
from handspan.sources.http.expressions import Argument, Part, Slot, Variable, parse
from handspan.sources.http.templates import Template, Values, literal_name, setting, without_arguments
from handspan.types.errors import ConfigError

Headers = CIMultiDict[str]

_HOST = re.compile(r"[\w.-]+|\[[\w:.%]+\]", re.ASCII)
_OTHER_KEY = re.compile(
    r"(?:sort|project|issue|partition|cache|idempotency|object|group|order)[_-]?key", re.I
)


class Address:
    """A URL whose scheme and host come only from its text and the environment."""

    def __init__(self, source: str) -> None:
        if not isinstance(source, str | URL):
            raise ConfigError(f"The URL must be text, not {type(source).__name__}.")
        parts = parse(str(source).strip())
        self.slots = [part for part in parts if not isinstance(part, str)]
        parts, query = _split(_split(parts, "#")[0], r"\?")
        self._fields = _pieces(query or [], "&")
        head, path = _split(parts, r"(?<![:/])/")
        self._segments = None if path is None else _pieces(path, "/")
        self._login: list[Part] = []
        before, host = _split(head, r"@(?=[^@]*$)")
        if host is not None:
            scheme, login = _split(before, "://")
            head, self._login = [*scheme, "://", *host], login or []
        self._head = head
        if not all(isinstance(part, str | Variable) for part in (*head, *self._login)):
            raise ConfigError(
                "Only text and ${NAME} can stand in a URL's scheme and host. "
                "Put a / before the first {{ … }}."
            )
        if all(isinstance(part, str) for part in head):
            _absolute("".join(map(str, head)))
        for field in self._fields:
            name, _, value = "".join(part for part in field if isinstance(part, str)).partition("=")
            note_credential(unquote(name), unquote(value))
        # For traces: no query, no login and no value from the environment.
        self.label = "".join(map(_label, head if path is None else [*head, "/", *path]))

    def fill(self, values: Values, headers: Headers, path: str = "", query: str = "") -> URL:
        """`path` and `query` are added, and are encoded already. A login in the URL moves to `headers`."""
        base = _absolute("".join(setting(p) if isinstance(p, Variable) else str(p) for p in self._head))
        self._note_credentials(base, values)
        if self._login:
            login = [unquote(part) if isinstance(part, str) else part for part in self._login]
            headers.setdefault("Authorization", basic(values.text(login), values))
        elif base.user or base.password:
            headers.setdefault("Authorization", basic(f"{base.user or ''}:{base.password or ''}", values))
        whole = base.raw_path
        if self._segments is not None:
            whole = "/".join([whole.rstrip("/"), *(_segment(parts, values) for parts in self._segments)])
        if path:
            whole = whole.rstrip("/") + path
        fields = [values.text(field, escape) for field in self._fields if not _is_omitted(field, values)]
        joined = "&".join(filter(None, (base.raw_query_string, *fields, query)))
        return URL(f"{base.origin()}{whole}{'?' if joined else ''}{joined}", encoded=True)

    def _note_credentials(self, base: URL, values: Values) -> None:
        """A whole URL from the environment may hold a key: in its query, or as the path of a webhook."""
        for name, value in base.query.items():
            note_credential(name, value)
        if any(isinstance(part, Variable) and "HOOK" in part.name.upper() for part in self._head):
            values.credential(base.raw_path.strip("/"))


def _split(parts: list[Part], pattern: str) -> tuple[list[Part], list[Part] | None]:
    """Cut at the first match in literal text."""
    for index, part in enumerate(parts):
        if isinstance(part, str) and (found := re.search(pattern, part)):
            return [*parts[:index], part[: found.start()]], [part[found.end() :], *parts[index + 1 :]]
    return parts, None


def _pieces(parts: list[Part], separator: str) -> list[list[Part]]:
    """Cut at every separator in literal text, and escape that text."""
    pieces: list[list[Part]] = [[]]
    for part in parts:
        first, *rest = escape_literal(part).split(separator) if isinstance(part, str) else [part]
        pieces[-1].append(first)
        pieces += [[text] for text in rest]
    return pieces


def _is_omitted(field: list[Part], values: Values) -> bool:
    """Whether this is `name={{ … }}` for an optional argument that was not given."""
    match [part for part in field if part != ""]:
        case [str(name), Argument() as argument] if name.endswith("="):
            return values.get(argument) is None
    return False


def _segment(parts: list[Part], values: Values) -> str:
    text = values.text(parts, escape)
    return text if all(isinstance(part, str) for part in parts) else encodings.checked_segment(text)


def _label(part: Part) -> str:
    if isinstance(part, str):
        return part
    return f"${{{part.name}}}" if isinstance(part, Variable) else f"{{{getattr(part, 'key', '…')}}}"


def _absolute(text: str) -> URL:
    try:
        url = URL(text)
        if url.scheme in ("http", "https") and url.port and _HOST.fullmatch(url.host_subcomponent or ""):
            return url
    except ValueError:
        pass
    raise ConfigError("The URL must start with http:// or https:// and a valid host.")


def basic(login: str, values: Values) -> str:
    name, _, password = login.partition(":")
    token = base64.b64encode(f"{name}:{password}".encode()).decode()
    values.secrets |= {token, password or name}
    return f"Basic {token}"


def note_credential(name: str, value: object) -> None:
    """A key that is written out in a header or a query is as secret as one from the environment."""
    is_literal = isinstance(value, str) and not re.search(r"\{\{|\$\{", value)
    if is_literal and is_secret_name(_OTHER_KEY.sub("", name)):
        register_secret(re.sub(r"^[A-Za-z]+ +", "", str(value).strip()))


class HeaderTemplates:
    def __init__(self, headers: Mapping[str, Any] | None) -> None:
        if not isinstance(headers, Mapping | None):
            raise ConfigError("headers must map names to values.")
        self.templates = CIMultiDict[Template]()
        for given, value in (headers or {}).items():
            name = literal_name(given)
            if not is_header_name(name):
                raise ConfigError(f"{name[:40]!r} is not a header's name.")
            self.templates[name] = Template(value)
            if name.lower() in ("host", "content-type", "content-length", "transfer-encoding"):
                without_arguments(self.templates[name], f"The header {name}")
            note_credential(name, value)
        self.slots = [slot for template in self.templates.values() for slot in template.slots]

    def fill(self, values: Values, *, shared_only: bool = False) -> Headers:
        """With `shared_only`, leave out the headers that differ from call to call."""
        headers = Headers()
        for name, template in self.templates.items():
            if shared_only and not all(isinstance(slot, Variable) for slot in template.slots):
                continue
            value = template.fill(values, encodings.escape_cookie if name.lower() == "cookie" else str)
            if value is not None:
                headers[name] = encodings.checked_header(name, as_text(value))
        return headers


def is_header_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII))


class Body:
    """Mappings and lists are JSON or a form. In text, values are escaped for the type of the text."""

    def __init__(self, source: Any, content_type: str) -> None:
        self._template = Template(source)
        self.slots: list[Slot] = self._template.slots
        self._parts = parse(source) if isinstance(source, str) else None
        if self._parts and self._parts == self.slots and getattr(self.slots[0], "type", "") == "json":
            self._parts = None if len(self.slots) == 1 else self._parts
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
