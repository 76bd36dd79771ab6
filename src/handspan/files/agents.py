"""Builds an agent from a file that has passed the schema."""

import os
from pathlib import Path
from typing import Any

import msgspec

from handspan.agent import Agent
from handspan.core.output import output_for
from handspan.files.checking import checked
from handspan.files.entries import beside, build_tools, code, function
from handspan.models import get_model
from handspan.runtime.documents import decode, read_bytes
from handspan.runtime.nodes import Node, read_node
from handspan.sources.http.templates import expand_environment
from handspan.sources.selection import safe_names
from handspan.stores import get_store
from handspan.types.errors import ConfigError
from handspan.types.limits import Limits
from handspan.types.middleware import Middleware
from handspan.types.model import Model, Reply, Request, Settings
from handspan.types.store import Store

MAX_BYTES = 4_000_000
MAX_NESTED_FILES = 20


class Loader:
    """Loads one file and the sub-agents' files that it names, each of them once."""

    def __init__(self) -> None:
        self._loading: list[Path] = []
        self._loaded: dict[Path, Agent[Any]] = {}

    def load(self, path: str | os.PathLike[str]) -> Agent[Any]:
        path = os.path.expanduser(path)
        real = Path(os.path.realpath(path))
        if real in self._loading:
            circle = " -> ".join(each.name for each in [*self._loading[self._loading.index(real) :], real])
            raise ConfigError(f"an agent cannot be its own sub-agent: {circle}. Remove one of these links.")
        if len(self._loading) >= MAX_NESTED_FILES:
            raise ConfigError(f"sub-agents are nested over {MAX_NESTED_FILES} files deep. Flatten them.")
        if real not in self._loaded:
            self._loading.append(real)
            self._loaded[real] = self._build(read_node(path, MAX_BYTES))
            self._loading.pop()
        return self._loaded[real]

    def _build(self, root: Node) -> Agent[Any]:
        if root.value is None:
            raise root.error("the file is empty. The least it needs is 'tools: [calculator]'.")
        root = checked(root)
        given: dict[str, Any] = {"name": safe_names([Path(root.file).stem])[0]}
        for key, node in root.items():
            with node.blame():
                if key == "tools":
                    given[key] = build_tools(node, self.load)
                elif key in _READERS:
                    given[key] = _READERS[key](node)
        with root.blame():
            return Agent(given.pop("model", None) or os.environ.get("HANDSPAN_MODEL") or "local", **given)


class _Unready(Model):
    """Stands for a model whose key is not set, so that the file's tools can be used without one."""

    def __init__(self, name: str, node: Node) -> None:
        self.name = name
        self._node = node

    async def respond(self, request: Request) -> Reply:
        with self._node.blame():
            model = get_model(self.name, **_model_options(self._node))
        return await model.respond(request)


def _model(node: Node) -> Any:
    if type(node.value) is list:
        return [_model(item) for item in node]
    with node.blame():
        written = node.value if type(node.value) is str else node.value["name"]
        name = expand_environment(written, public=True).strip()
        if name.startswith("local:") and (path := beside(node, name.removeprefix("local:"))).exists():
            name = f"local:{path}"
        try:
            options = _model_options(node) if type(node.value) is dict else {}
        except ConfigError:
            return _Unready(name, node)
        return get_model(name, **options)


def _model_options(node: Node) -> dict[str, Any]:
    return {key: expand_environment(value) for key, value in node.value.items() if key != "name"}


def _instructions(node: Node) -> Any:
    if "python" in node:
        return function(node["python"])
    if "file" not in node:
        return node.value
    path = beside(node, node.value["file"])
    return decode(read_bytes(path, MAX_BYTES), str(path)).replace("\r\n", "\n")


def _output(node: Node) -> Any:
    kind = code(node) if type(node.value) is str else node.value
    if kind is not str:
        output_for(kind)  # so that a mistake in it is blamed on its own line
    return kind


def _layer(node: Node) -> Middleware:
    if not isinstance(layer := code(node), Middleware):
        raise node.error(f"{node.value} is not middleware. Name an instance of a Middleware subclass.")
    return layer


def _store(node: Node) -> Store:
    url = expand_environment(node.value)
    path = url.removeprefix("sqlite:///")
    return get_store(f"sqlite:///{beside(node, path)}" if path not in (url, "", ":memory:") else url)


_READERS: dict[str, Any] = {
    "model": _model,
    "name": lambda node: node.value,
    "instructions": _instructions,
    "output": _output,
    "settings": lambda node: msgspec.convert(node.value, Settings),
    "limits": lambda node: Limits(**node.value),
    "middleware": lambda node: [_layer(item) for item in node],
    "store": _store,
}
