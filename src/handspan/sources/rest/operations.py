"""Reads the operations of a Swagger 2.0 or OpenAPI 3 document into one shape."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin, urlsplit

from handspan.sources.http.encodings import FORM, JSON, MULTIPART, bare_type, is_json
from handspan.sources.http.headers import is_header_name
from handspan.sources.rest.document import Document, Node, mapping, prose, sequence

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

_STYLES = {"path": "simple", "header": "simple", "query": "form", "cookie": "form"}
_SWAGGER_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
# The specification sets the first three aside. The rest steer the request itself.
_NOT_PARAMETERS = {"accept", "content-type", "authorization"} | {
    *("host", "content-length", "transfer-encoding", "connection", "cookie", "proxy-authorization"),
    *("x-http-method-override", "x-http-method", "x-method-override"),
}


@dataclass(frozen=True)
class Parameter:
    name: str
    place: str  # path, query, header, cookie; or body, for one of its fields
    schema: Any = None  # as the document has it
    description: str = ""
    required: bool = False
    style: str = "form"  # or "json"
    explode: bool = True


@dataclass(frozen=True)
class Body:
    content_type: str
    schema: Any
    description: str = ""
    required: bool = False
    encoding: Node = field(default_factory=dict)


class Operation:
    def __init__(self, document: Document, method: str, path: str, item: Node) -> None:
        self.document, self.method, self.path = document, method.upper(), path
        self._item, self._node = item, mapping(item[method])
        made_up = "_".join([method.lower(), *re.findall(r"\w+", PLACEHOLDER.sub(r"by_\1", path))])
        self.id = str(self._node.get("operationId") or made_up)
        self.tags = [str(tag) for tag in sequence(self._node.get("tags"))]
        self.security = self._inherited("security")

    @property
    def description(self) -> str:
        summary, detail = (prose(self._inherited(key), 1000) for key in ("summary", "description"))
        if summary and not detail.startswith(summary):
            detail = f"{summary.rstrip('.')}. {detail}" if detail else summary
        warning = "Deprecated. " if self._node.get("deprecated") is True else ""
        return prose(warning + (detail or f"{self.method} {self.path}"), 1000)

    def _inherited(self, key: str) -> Any:
        return next((n[key] for n in (self._node, self._item, self.document.root) if key in n), None)

    def _declared(self) -> list[Node]:
        listed = [*sequence(self._item.get("parameters")), *sequence(self._node.get("parameters"))]
        found = [each for each in map(self.document.resolve, listed) if each.get("name") is not None]
        declared = {}
        for node in found:
            name, place = str(node["name"]), str(node.get("in")).strip().lower()
            if place in _STYLES or (self.document.is_swagger and place in ("body", "formdata")):
                declared[identity(place, name)] = node | {"name": name, "in": place}
            else:
                self.document.warn(
                    f"the parameter {name!r} of {self.id} has `in: {place}`, which is not known"
                )
        return list(declared.values())

    def parameters(self) -> list[Parameter]:
        in_path = dict.fromkeys(PLACEHOLDER.findall(self.path.partition("#")[0]))
        found = {name: Parameter(name, "path", {"type": "string"}, "", True, "simple") for name in in_path}
        others = []
        for node in self._declared():
            name, place = node["name"], node["in"]
            if place == "path" and name in found:
                found[name] = _parameter(node, name, place)
            elif place in ("query", "cookie") or (place == "header" and _is_settable(name)):
                others.append(_parameter(node, name, place))
        return [*found.values(), *others]

    def body(self) -> Body | None:
        if self.document.is_swagger:
            return self._swagger_body()
        node = self.document.resolve(self._node.get("requestBody"))
        if not (content := mapping(node.get("content"))):
            return None
        kind = min(content, key=_preference)
        media = self.document.resolve(content[kind])
        about, required = prose(node.get("description"), 400), node.get("required") is True
        return Body(kind, media.get("schema"), about, required, mapping(media.get("encoding")))

    def _swagger_body(self) -> Body | None:
        declared = self._declared()
        consumes = [str(kind) for kind in sequence(self._inherited("consumes"))]
        for node in declared:
            if node.get("in") == "body":
                kind, about = min(consumes or [JSON], key=_preference), prose(node.get("description"), 400)
                return Body(kind, node.get("schema"), about, node.get("required") is True)
        fields = {str(node["name"]): node for node in declared if node["in"] == "formdata"}
        if not fields:
            return None
        kinds = [bare_type(kind) for kind in consumes]
        has_file = any(node.get("type") == "file" for node in fields.values())
        kind = MULTIPART if has_file or (MULTIPART in kinds and FORM not in kinds) else FORM
        required = [name for name, node in fields.items() if node.get("required") is True]
        styles = {name: _parameter(node, name, "query") for name, node in fields.items()}
        encoding = {name: {"style": each.style, "explode": each.explode} for name, each in styles.items()}
        return Body(kind, {"properties": fields, "required": required}, "", bool(required), encoding)

    def accept(self) -> str:
        """JSON where the service offers it, since some answer in XML unless asked."""
        offered = [str(kind) for kind in sequence(self._inherited("produces"))]
        for status, response in mapping(self._node.get("responses")).items():
            if str(status).startswith(("2", "default")):
                offered += mapping(self.document.resolve(response).get("content"))
        kinds = [kind for kind in map(bare_type, offered) if re.fullmatch(r"[\w.+/-]+", kind, re.ASCII)]
        return next((f"{kind}, */*;q=0.5" for kind in kinds if is_json(kind)), "*/*")

    def server(self) -> str | None:
        """The absolute URL that the document gives, if it gives one."""
        root, home = self.document.root, self.document.uri if self.document.uri.startswith("http") else ""
        if self.document.is_swagger:
            schemes = sequence(self._inherited("schemes")) or [urlsplit(home).scheme or "https"]
            host, base = root.get("host") or urlsplit(home).netloc, str(root.get("basePath") or "")
            url = f"{'https' if 'https' in schemes else 'http'}://{host}/{base.lstrip('/')}"
        else:
            lists = (sequence(node.get("servers")) for node in (self._node, self._item, root))
            server = mapping(next(filter(None, lists), [{}])[0])
            variables = mapping(server.get("variables"))
            url = PLACEHOLDER.sub(
                lambda found: str(mapping(variables.get(found[1])).get("default", found[0])),
                str(server.get("url") or "/").strip(),
            )
            url = urljoin(home or "https:", url)
        # With no braces left, nothing in it can be read as a template and reach the environment.
        return url if re.fullmatch(r"https?://[^/{}\s][^{}]*", url, re.IGNORECASE) else None


def operations(document: Document) -> Iterator[Operation]:
    for path, node in mapping(document.root.get("paths")).items():
        if not str(path).startswith("x-"):
            item = document.resolve(node)
            for method in item:
                if str(method).lower() in METHODS and isinstance(item[method], dict):
                    yield Operation(document, method, "/" + str(path).removeprefix("/"), item)


def identity(place: str, name: str) -> tuple[str, str]:
    return place, name.lower() if place == "header" else name


def _is_settable(header: str) -> bool:
    return is_header_name(header) and header.lower() not in _NOT_PARAMETERS


def _parameter(node: Node, name: str, place: str) -> Parameter:
    about, required = prose(node.get("description"), 400), place == "path" or node.get("required") is True
    if content := mapping(node.get("content")):
        kind, media = next(iter(content.items()))
        style = "json" if is_json(bare_type(kind)) else _STYLES[place]
        return Parameter(name, place, mapping(media).get("schema"), about, required, style)
    if "schema" in node:
        style = str(node.get("style") or _STYLES[place])
        explode = node.get("explode", style == "form") is True
        return Parameter(name, place, node["schema"], about, required, style, explode)
    form = str(node.get("collectionFormat"))  # Swagger keeps the schema in the parameter itself
    return Parameter(
        name, place, node, about, required, _SWAGGER_STYLES.get(form, _STYLES[place]), form == "multi"
    )


def _preference(content_type: str) -> int:
    kind = bare_type(content_type)
    return [kind == JSON, is_json(kind), kind == FORM, kind == MULTIPART, "*" in kind, True].index(True)
