"""An OpenAPI document, the files beside it, and the references between them."""

import asyncio
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

from yarl import URL

from handspan.net.fetch import FetchError, Request, fetch, same_origin
from handspan.runtime import threads
from handspan.runtime.documents import MAX_BYTES, parse_document, read_document
from handspan.runtime.secrets import redact
from handspan.toolbox import compact
from handspan.types.errors import ConfigError

MAX_FILES = 5000
MAX_HOPS = 50
FETCH_SECONDS = 60

logger = logging.getLogger("handspan")

Node = dict[str, Any]


def mapping(value: Any) -> Node:
    """Documents are loose, so a part of the wrong type counts as missing."""
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def prose(value: Any, limit: int) -> str:
    return compact(value[: limit * 4], limit) if isinstance(value, str) else ""


class Document:
    def __init__(self, root: Any, name: str, uri: str = "") -> None:
        version = str(mapping(root).get("openapi") or mapping(root).get("swagger") or "")
        if not version:
            raise ConfigError(
                f"{name} is not an OpenAPI document: it has no `openapi` or `swagger` key. "
                "Give the JSON or YAML itself, such as /openapi.json, and not a page that shows it."
            )
        if version.partition(".")[0] not in ("2", "3"):
            raise ConfigError(f"{name} has the version {version:.20}. Use Swagger 2.0 or OpenAPI 3.")
        self.root: Node = root
        self.name = name
        self.uri = uri
        self.is_swagger = version.startswith("2")
        self._files: dict[str, Any] = {"": root, uri: root}
        self._reported: set[str] = set()

    def lookup(self, ref: str) -> Any:
        """What a `$ref` points to, or None."""
        file, _, pointer = ref.partition("#")
        node = self._files.get(file and urljoin(self.uri, file))
        for step in unquote(pointer).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            if isinstance(node, list):
                node = node[int(key)] if key.isdecimal() and len(key) < 9 and int(key) < len(node) else None
            else:
                node = mapping(node).get(key)
        if pointer[:1] not in ("", "/"):
            node = None
        if node is None:
            self.warn(f"the reference {ref!r:.200} leads nowhere, or to another host")
        return node

    def warn(self, problem: str) -> None:
        """A slip in one corner of a document should not cost the user all its other operations."""
        if problem not in self._reported:
            self._reported.add(problem)
            logger.warning("%s: %s, so it is left out.", self.name, redact(problem))

    def resolve(self, node: Any) -> Node:
        """Follow the references of a path, a parameter or a body. Keys beside a reference win."""
        found = mapping(node)
        for _ in range(MAX_HOPS):
            if not isinstance(found.get("$ref"), str):
                return found
            found = mapping(self.lookup(found["$ref"])) | {k: v for k, v in found.items() if k != "$ref"}
        return {}

    def neighbours(self) -> Iterator[str]:
        """Yield each file that is referred to, for the caller to `add`. Other hosts are never asked."""
        queue = [self.uri]
        for uri in queue:
            for holder in _references(self._files[uri]):
                if uri == self.uri and holder["$ref"].startswith("#"):
                    continue
                try:
                    holder["$ref"] = urljoin(uri, holder["$ref"])
                    file = urldefrag(holder["$ref"]).url
                    is_wanted = file not in self._files and self._is_beside(file)
                except ValueError:
                    holder["$ref"], is_wanted = "#/invalid", False
                if is_wanted:
                    if len(queue) >= MAX_FILES:
                        raise ConfigError(
                            f"{self.name} refers to over {MAX_FILES} files. Bundle it into one."
                        )
                    self._files[file] = None
                    queue.append(file)
                    yield file

    def add(self, uri: str, content: Any) -> None:
        self._files[uri] = content

    def _is_beside(self, uri: str) -> bool:
        if not self.uri.startswith("file:"):
            return same_origin(URL(uri), URL(self.uri))
        is_here = (
            urlsplit(uri)[:2] == urlsplit(self.uri)[:2] and unquote(urlsplit(uri).path)[1:2] not in "/\\"
        )
        return is_here and uri.lower().endswith((".json", ".yaml", ".yml"))


def _references(root: Any) -> Iterator[Node]:
    stack, seen = [root], set()
    while stack:
        node = stack.pop()
        if isinstance(node, dict | list) and id(node) not in seen:
            seen.add(id(node))
            if isinstance(node, dict) and isinstance(node.get("$ref"), str):
                yield node
            stack += node.values() if isinstance(node, dict) else node


def read(path: str | os.PathLike[str]) -> Document:
    file = Path(path).expanduser()
    document = Document(read_document(file), os.fspath(path), file.resolve().as_uri())
    for uri in document.neighbours():
        if os.path.isfile(beside := url2pathname(urlsplit(uri).path)):
            document.add(uri, read_document(beside))
    return document


async def download(url: URL, name: str, headers: Mapping[str, str], secrets: set[str]) -> Document:
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            reply = await fetch(Request("GET", url, headers, secrets=secrets), MAX_BYTES + 1)
            if not reply.ok:
                raise FetchError(f"The server answered {reply.status_line}.", sent=True)
            if reply.media_type == "text/html" and reply.body.lstrip().startswith(b"<"):
                raise FetchError("It is a web page. Give the URL of the JSON or YAML itself.", sent=True)
            root = await threads.in_thread(parse_document, reply.body, name)
            document = Document(root, name, str(reply.url.with_user(None)))
            size = len(reply.body)
            for uri in document.neighbours():
                own = headers if same_origin(URL(uri), url) else {}
                reply = await fetch(Request("GET", URL(uri), own, secrets=secrets), MAX_BYTES - size)
                size += len(reply.body)
                if reply.cut:
                    raise FetchError(
                        f"With the files it refers to, it is over {MAX_BYTES:,} bytes.", sent=True
                    )
                if reply.ok:
                    document.add(uri, await threads.in_thread(parse_document, reply.body, reply.url.path))
            return document
    except (FetchError, TimeoutError) as error:
        reason = str(error) or f"It took over {FETCH_SECONDS} s."
        raise ConfigError(f"Cannot fetch the OpenAPI document {name}. {reason}") from None
