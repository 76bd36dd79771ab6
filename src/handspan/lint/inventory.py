"""Every tool that an agent can reach: its own, those behind a search, and those of its sub-agents."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from handspan.core.loop import Run
from handspan.core.setup import Setup
from handspan.sources.search import Searchable
from handspan.subagent import MAX_DEPTH, SubAgent
from handspan.tools.base import Tool
from handspan.tools.toolset import Toolset, expand
from handspan.types.store import RunKey


@dataclass(frozen=True)
class Inventory:
    listed: list[Tool]  # in every request
    hidden: list[Tool]  # behind a search
    inner: dict[str, "Inventory"]  # by the name of the sub-agent

    @property
    def tools(self) -> list[Tool]:
        return list({id(tool): tool for tool in self.listed + self.hidden}.values())

    def walk(self, path: str = "") -> Iterator[tuple[str, "Inventory"]]:
        """This one and those inside it, each with a prefix for its tools' names, such as `billing/`."""
        yield path, self
        for name, inner in self.inner.items():
            yield from inner.walk(f"{path}{name}/")


async def take_inventory(setup: Setup, user: str | None, deps: Any, depth: int = 0) -> Inventory:
    ctx = Run(setup, RunKey(user, ""), deps).ctx
    listed = await expand(setup.tools, ctx)
    Toolset(listed)  # a name used twice fails here as it would in a run
    searches = [item for item in setup.tools if isinstance(item, Searchable)]
    hidden = [tool for search in searches for tool in await search.everything(ctx)]
    inner = {
        tool.name: await take_inventory(tool._setup(), user, deps, depth + 1)
        for tool in listed + hidden
        if isinstance(tool, SubAgent) and depth < MAX_DEPTH
    }
    return Inventory(listed, hidden, inner)
