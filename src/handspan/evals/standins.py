"""An agent's tools as an eval offers them: stubbed, or with other descriptions."""

import copy
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from handspan.core.setup import Setup
from handspan.runtime.nodes import Node, read_node, suggest
from handspan.sources.search import Searchable
from handspan.subagent import SubAgent
from handspan.tools.base import Source, Tool
from handspan.tools.toolset import Changed
from handspan.types.context import Context
from handspan.types.errors import ToolError

DONE = "Done."


class Stub(Tool):
    """Looks like a tool and checks calls as it does, but gives a set result and does nothing."""

    effect = "read"  # so nothing asks for approval of it

    def __init__(self, tool: Tool, result: Any) -> None:
        self._tool, self._result = tool, result
        self.name, self.description, self.schema = tool.name, tool.description, tool.schema
        self.spec, self.authorize, self.untrusted = tool.spec, tool.authorize, tool.untrusted

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._tool.validate(arguments)

    async def invoke(self, ctx: Context[Any]) -> Any:
        if type(self._result) is dict and self._result.keys() == {"error"}:
            raise ToolError(str(self._result["error"]))
        return copy.deepcopy(self._result)


def stubbed(setup: Setup, stubs: Mapping[str, Any], run_writes: bool) -> Setup:
    """Stub the named tools, and all that are not `read` unless `run_writes`; in sub-agents too."""

    def change(tool: Tool) -> Tool:
        if tool.name in stubs:
            return Stub(tool, stubs[tool.name])
        if isinstance(tool, SubAgent):
            inner = _inside(tool, lambda setup: stubbed(setup, stubs, run_writes))
            return inner if run_writes else inner.configure(approval=False, effect=SubAgent.effect)
        return tool if run_writes or (tool.effect == "read" and not tool.delegates) else Stub(tool, DONE)

    return replace(setup, tools=(Changed(setup.tools, change),), toolset=None)


def _inside(tool: SubAgent, change: Callable[[Setup], Setup]) -> SubAgent:
    changed = copy.copy(tool)
    changed._setup = functools.cache(lambda: change(tool._setup()))
    return changed


class Descriptions:
    """A file of `tool: description`, or `tool: {description: …, parameters: {name: description}}`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        root = read_node(path)
        if type(root.value) is not dict or not root.value:
            raise root.error("expected 'tool name: its description' pairs here.")
        self.mentions = list(root.items())
        self._texts: dict[str, str] = {}
        self._parameters: dict[str, dict[str, Node]] = {}
        for name, node in root.items():
            if type(node.value) is not dict:
                self._texts[name] = _description(node)
                continue
            node.check_keys(("description", "parameters"))
            if "description" in node:
                self._texts[name] = _description(node["description"])
            if "parameters" in node:
                if type(node["parameters"].value) is not dict:
                    raise node["parameters"].error("expected 'parameter: its description' pairs here.")
                self._parameters[name] = dict(node["parameters"].items())

    def applied(self, setup: Setup) -> Setup:
        def changed(item: Tool | Source) -> Source:
            if isinstance(item, Searchable):  # it must search by the new words too
                return item.over([changed(each) for each in item.items])
            return Changed([item], self._change)

        return replace(setup, tools=tuple(map(changed, setup.tools)), toolset=None)

    def _change(self, tool: Tool) -> Tool:
        if isinstance(tool, SubAgent):
            tool = _inside(tool, self.applied)
        if tool.name not in self._texts and tool.name not in self._parameters:
            return tool
        tool = tool.configure(description=self._texts.get(tool.name, tool.description))
        properties = dict(tool.schema.get("properties", {}))
        for name, node in self._parameters.get(tool.name, {}).items():
            if name not in properties:
                raise node.error(f"{tool.name} has no parameter {name!r}. {suggest(name, properties)}")
            given = properties[name] if isinstance(properties[name], dict) else {}
            properties[name] = {key: value for key, value in given.items() if key != "description"}
            if text := _description(node):
                properties[name]["description"] = text
        tool.schema = tool.schema | {"properties": properties}
        return tool


def _description(node: Node) -> str:
    if type(node.value) in (dict, list):
        raise node.error("expected a description here. Put text with ': ' in quotes.")
    return "" if node.value is None else node.text.strip()
