"""Builds the entries of an agent file's `tools`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from handspan import sources, toolbox
from handspan.files.schema import KINDS, TOOLBOX
from handspan.runtime.importing import import_object
from handspan.runtime.nodes import Node
from handspan.tools.base import Source, Tool
from handspan.tools.toolset import as_tools
from handspan.types.context import Context
from handspan.types.errors import ConfigError

Load = Callable[[Path], Any]

_MAY_BE_CODE = ("authorize", "approval", "approver", "cache")


def build_tools(entries: Node, load: Load) -> list[Tool | Source]:
    built: list[Tool | Source] = []
    lines: dict[str, int] = {}
    for entry in entries:
        with entry.blame():
            items = _build(entry, load)
            for name in (item.spec.name for item in items if isinstance(item, Tool)):
                if name in lines:
                    raise entry.error(
                        f"line {lines[name]} already has a tool named {name!r}. Give one a name or a prefix."
                    )
                lines[name] = entry.line
        built += items
    return built


def beside(node: Node, path: str) -> Path:
    """A path from the file, which is relative to the file. Backslashes work on every system."""
    return Path(node.file).absolute().parent / os.path.expanduser(path.replace("\\", "/"))


def code(node: Node) -> Any:
    where, _, name = node.value.rpartition(":")
    with node.blame():
        return import_object(f"{where.strip()}:{name.strip()}", base=beside(node, ""))


def function(node: Node) -> Any:
    if not callable(found := code(node)):
        raise node.error(f"{node.value} is a {type(found).__name__}. Name a function.")
    return found


def _build(entry: Node, load: Load) -> list[Tool | Source]:
    if type(entry.value) is str:
        return [getattr(toolbox, entry.value)()]
    kind = next(key for key in entry.value if key in KINDS)
    node = entry[kind]
    options = _options(entry, without=kind)
    if type(node.value) is dict:
        for key in options:
            if key in node:
                raise entry[key].error(f"{key!r} is already set on line {node[key].line}. Keep one.")
        options |= _options(node)
    if kind in TOOLBOX:
        return [getattr(toolbox, kind)(**options)]
    match kind:
        case "python":
            return _configured(code(node), options)
        case "agent":
            return _configured(load(beside(node, node.value)), options)
        case "searchable":
            if "vectors" in options:
                options["vectors"] = beside(node, options["vectors"])
            return [sources.searchable(build_tools(node, load), **options)]
        case "http":
            if "query" in options:
                options["query"] = _as_typed(node["query"])
            return [sources.http_tool(**options)]
        case "mcp":
            if "command" in options and not options.get("cwd", "").startswith("${"):
                options["cwd"] = beside(node, options.get("cwd", ""))
            return [_Located(sources.mcp(**options), entry)]
    spec = options.pop("spec", node.value)
    is_url = spec.lower().startswith(("http://", "https://", "${"))
    service = sources.openapi(spec if is_url else beside(node, spec), **options)
    return [_Located(service, entry)] if isinstance(service, Source) else list(service)


def _options(node: Node, without: str = "") -> dict[str, Any]:
    options = {key: value for key, value in node.value.items() if key != without}
    for key in _MAY_BE_CODE:
        if type(options.get(key)) is str:
            options[key] = function(node[key])
    if "overrides" in options:
        options["overrides"] = {name: _options(own) for name, own in node["overrides"].items()}
    return options


def _as_typed(node: Node) -> Any:
    """A query holds only text, so `version: 1.10` must not be sent as 1.1."""
    if type(node.value) is list:
        return [_as_typed(item) for item in node]
    if type(node.value) is dict:  # an inner mapping is sent as JSON, with its numbers
        return {
            key: item.value if type(item.value) is dict else _as_typed(item) for key, item in node.items()
        }
    return node.text if type(node.value) is float else node.value


def _configured(found: Any, options: dict[str, Any]) -> list[Tool | Source]:
    items = as_tools([found])
    if options and any(isinstance(item, Source) for item in items):
        raise ConfigError(f"this is a source of tools. Set {min(options)!r} in Python, where it is made.")
    return [item.configure(**options) if options and isinstance(item, Tool) else item for item in items]


class _Located(Source):
    """A source that connects on first use, whose errors still name its line."""

    def __init__(self, source: Source, entry: Node) -> None:
        self._source = source
        self._entry = entry

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool]:
        with self._entry.blame():
            return await self._source.tools(ctx)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._source, name)
