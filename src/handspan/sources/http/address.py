"""The URL of a request, from its template."""

import re
from urllib.parse import unquote

from yarl import URL

from handspan.sources.http import encodings
from handspan.sources.http.encodings import escape, escape_literal
from handspan.sources.http.expressions import Argument, Part, Variable, parse
from handspan.sources.http.headers import Headers, basic, note_credential
from handspan.sources.http.templates import Values, setting
from handspan.types.errors import ConfigError

_HOST = re.compile(r"[\w.-]+|\[[\w:.%]+\]", re.ASCII)
_PLACEHOLDER = re.compile(r"/\{([\w-]+)\}")


class Address:
    """A URL whose scheme and host come only from its text and the environment."""

    def __init__(self, source: str) -> None:
        if not isinstance(source, str | URL):
            raise ConfigError(f"The URL must be text, not {type(source).__name__}.")
        parts = parse(str(source).strip())
        if found := _PLACEHOLDER.search(str(source)):
            meant = f"{{{{ $fromAI({found[1]!r}) }}}}"
            raise ConfigError(f"The URL's {{{found[1]}}} is not a template. Did you mean {meant}?")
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
