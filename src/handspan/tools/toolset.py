"""The tools on offer in one model turn."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from handspan.tools.base import Source, Tool
from handspan.tools.function import FunctionTool
from handspan.types.context import Context
from handspan.types.errors import BadTool


class Toolset:
    __slots__ = ("by_name", "specs")

    def __init__(self, tools: Iterable[Tool]) -> None:
        by_name: dict[str, Tool] = {}
        specs = []
        for tool in tools:
            spec = tool.spec
            if spec.name in by_name:
                raise BadTool(
                    f"Two tools are named {spec.name!r}. Rename one, with name= or its source's prefix=."
                )
            by_name[spec.name] = tool
            specs.append(spec)
        self.by_name = by_name
        self.specs = tuple(specs)

    @classmethod
    def of(cls, items: tuple[Any, ...]) -> "Toolset | None":
        """None if there is a source among them."""
        tools = [item for item in items if isinstance(item, Tool)]
        checked = cls(tools)
        return checked if len(tools) == len(items) else None


def as_tools(items: Iterable[Any]) -> tuple[Tool | Source, ...]:
    """Accept anything that an agent's `tools` may hold."""
    if type(items) is not list and (isinstance(items, Source | str) or not isinstance(items, Iterable)):
        items = [] if items is None else [items]
    tools: list[Tool | Source] = []
    for item in items:
        if isinstance(item, (Tool, Source)):
            tools.append(item)
        elif isinstance(item, list | tuple):
            tools += as_tools(item)
        elif hasattr(item, "as_tool"):
            tools.append(item.as_tool())
        elif callable(item):
            tools.append(FunctionTool(item))
        else:
            raise BadTool(f"{item!r} is not a tool. Pass a function, a Tool, a source or an Agent.")
    return tuple(tools)


async def expand(items: Iterable[Tool | Source], ctx: Context[Any]) -> list[Tool]:
    tools: list[Tool] = []
    for item in items:
        tools += [item] if isinstance(item, Tool) else await item.tools(ctx)
    return tools


class Changed(Source):
    """Other tools and sources, with each tool changed once."""

    def __init__(self, items: Sequence[Tool | Source], change: Callable[[Tool], Tool]) -> None:
        self._items = items
        self._change = change
        self._changed: dict[int, tuple[Tool, Tool]] = {}

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool]:
        tools = await expand(self._items, ctx)
        for tool in tools:
            if id(tool) not in self._changed:
                self._changed[id(tool)] = tool, self._change(tool)
        return [self._changed[id(tool)][1] for tool in tools]
