"""How a value is written in a path, a query, a header or a body."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import msgspec

from handspan.types.errors import InvalidArguments

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")


class File(NamedTuple):
    name: str
    content: bytes
    media_type: str = "application/octet-stream"


def is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def bare_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def to_json(value: Any) -> bytes:
    return msgspec.json.encode(value, enc_hook=_plain)


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else "".join(str(value))


def as_text(value: Any) -> str:
    if type(value) is str:
        return value
    if value is None:
        return ""
    encoded = to_json(value)
    return msgspec.json.decode(encoded, type=str) if encoded[:1] == b'"' else encoded.decode()


def escape(text: str) -> str:
    return quote(text, safe="")


def escape_literal(text: str) -> str:
    """For the parts of a URL that its author wrote, whose delimiters and escapes are meant."""
    return quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", text), safe="%/?:@!$&'()*+,;=[]")


def escape_cookie(text: str) -> str:
    return quote(text, safe="!#$%&'()*+/:<=>?@[]^`{|}")


def checked_segment(segment: str) -> str:
    """No escape keeps these three in their place: servers and proxies read %2E as a dot."""
    if segment.partition(";")[0] in ("", ".", "..") and not segment.startswith(";"):
        raise InvalidArguments(f"A value in the URL's path cannot be {segment!r}.")
    return segment


def checked_header(name: str, text: str) -> str:
    if _CONTROL.search(text):
        raise InvalidArguments(f"The header {name} cannot hold a line break or a control character.")
    return text.strip()


def repeated(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A list repeats its name, and None is left out."""
    for name, value in fields.items():
        yield from ((name, item) for item in (value if type(value) is list else [value]) if item is not None)


def query_string(fields: Mapping[str, Any]) -> str:
    return "&".join(f"{escape(name)}={escape(as_text(value))}" for name, value in repeated(fields))


def multipart(parts: Iterable[tuple[str, Any]]) -> aiohttp.Payload:
    form = aiohttp.FormData(default_to_multipart=True, quote_fields=False)
    for given, value in parts:
        name = _CONTROL.sub("_", given)
        if isinstance(value, File):
            filename = re.sub(r'[/\\"]', "_", _CONTROL.sub("_", value.name)).lstrip(".") or "file"
            form.add_field(name, value.content, filename=filename, content_type=value.media_type)
        else:
            kind = JSON if isinstance(value, dict | list) else None
            form.add_field(name, as_text(value), content_type=kind)
    return form()
