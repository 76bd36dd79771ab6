"""The tools on offer in one model turn."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from handspan.tools.base import Source, Tool
from handspan.tools.function import FunctionTool
from handspan.types.context import Context
from handspan.types.errors import BadTool


class Toolset:
    __slots__ = ("by_name", "specs")

    def __init__(self, tools: Sequence[Tool]) -> None:
        self.specs = tuple([tool.spec for tool in tools])
        self.by_name = {tool.name: tool for tool in tools}
        if len(self.by_name) < len(tools):
            name = next(
                tool.name for tool in tools if self.by_name[tool.name] is not tool or tools.count(tool) > 1
            )
            raise BadTool(f"Two tools are named {name!r}. Rename one, with name= or its source's prefix=.")


def as_tool(item: Tool | Source | Callable[..., Any] | Any) -> Tool | Source:
    """Accept anything that an agent's `tools` may hold."""
    if isinstance(item, Tool | Source):
        return item
    if hasattr(item, "as_tool"):
        delegate: Tool = item.as_tool()
        return delegate
    if callable(item):
        return FunctionTool(item)
    raise BadTool(f"{item!r} is not a tool. Pass a function, a Tool, a source or an Agent.")


async def expand(items: Iterable[Tool | Source], ctx: Context[Any]) -> list[Tool]:
    tools: list[Tool] = []
    for item in items:
        tools += [item] if isinstance(item, Tool) else await item.tools(ctx)
    return tools
