"""`searchable`, and the tool that it gives the model."""

import os
import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Unpack

from handspan.runtime import threads
from handspan.runtime.extras import require
from handspan.runtime.sync import wait
from handspan.sources.search.access import may_find
from handspan.tools.base import Options, Source, Tool
from handspan.tools.toolset import Toolset, as_tools
from handspan.types.calls import ToolOutput
from handspan.types.context import Context
from handspan.types.errors import ConfigError, ToolError
from handspan.types.messages import Marks

if TYPE_CHECKING:
    from handspan.sources.search.index import Index

MAX_ON_OFFER = 120  # OpenAI refuses a request with more than 128 tools
MAX_QUERY_CHARS = 2000
KEPT_INDEXES = 8  # a source may give each kind of user other tools


def searchable(
    tools: Iterable[Any] | Source,
    *,
    limit: int = 5,
    embeddings: bool | None = None,
    vectors: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> "Searchable":
    """Put tools and sources behind one search tool, which takes the options of `@tool`.

    `limit` is how many tools a search finds. `embeddings` is on where that extra is installed.
    `vectors` names a file that keeps the tools' embeddings for the next process.
    """
    if type(limit) is not int or not 0 < limit < MAX_ON_OFFER:
        raise ConfigError(f"limit must be a whole number from 1 to {MAX_ON_OFFER - 1}, not {limit!r}.")
    items = as_tools(tools if isinstance(tools, Iterable) and not isinstance(tools, Source) else [tools])
    Toolset.of(items)  # a name used twice fails now
    return Searchable(items, limit, embeddings, vectors, options)


class Searchable(Source):
    def __init__(
        self,
        items: Sequence[Tool | Source],
        limit: int,
        embeddings: bool | None,
        vectors: str | os.PathLike[str] | None,
        options: Options,
    ) -> None:
        self.items = items
        self.limit = limit
        self._settings = limit, embeddings, vectors, options
        self._tool = SearchTool(self).configure(**options)
        self._toolset = lru_cache(KEPT_INDEXES)(Toolset)
        self._indexes = lru_cache(KEPT_INDEXES)(lambda tools: _new_index(tools, embeddings, vectors))
        self._indexing = threading.Lock()

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool]:
        """The search tool, then what it found, in that order: a list that only grows suits a prompt cache."""
        offered: list[Tool] = [self._tool]
        if ctx.run and (unlocked := ctx.run.state.transcript.unlocked):
            known = self._toolset(await self.everything(ctx)).by_name
            # Checked again, since the names may come from a `history=` that the user could change.
            offered += [
                known[name] for name in unlocked if name in known and await may_find(known[name], ctx)
            ]
        return offered

    async def everything(self, ctx: Context[Any]) -> tuple[Tool, ...]:
        """Every tool behind the search, whoever may use it."""
        tools: list[Tool] = []
        for item in self.items:
            if isinstance(item, Tool):
                tools.append(item)
            else:
                tools += await (item.everything(ctx) if isinstance(item, Searchable) else item.tools(ctx))
        return tuple(tools)

    def search(self, query: str, limit: int | None = None) -> list[Tool]:
        """The tools that best fit a query, best first. It blocks, and knows of no user."""
        if limit is not None and (type(limit) is not int or limit < 0):
            raise ConfigError(f"limit must be a whole number, not {limit!r}.")
        tools = tuple(item for item in self.items if isinstance(item, Tool))
        if len(tools) < len(self.items):
            tools = wait(self.everything(Context()))
        return self.ranked(tools, query)[: self.limit if limit is None else limit]

    def ranked(self, tools: tuple[Tool, ...], query: str) -> list[Tool]:
        self._toolset(tools)
        with self._indexing:
            index = self._indexes(tools)
        return [tools[position] for position in index.rank(query[:MAX_QUERY_CHARS])]

    def over(self, items: Sequence[Tool | Source]) -> "Searchable":
        """The same search over other tools."""
        return Searchable(items, *self._settings)


def _new_index(
    tools: tuple[Tool, ...], embeddings: bool | None, vectors: str | os.PathLike[str] | None
) -> "Index":
    for module in ("bm25s", "Stemmer"):
        require(module, "search")
    from handspan.sources.search.embedder import get_embedder
    from handspan.sources.search.index import Index

    return Index([tool.spec for tool in tools], get_embedder(embeddings), vectors)


class SearchTool(Tool):
    name = "search_tools"
    description = (
        "Find more tools. Many exist that are not listed yet. Input: what needs doing, in a short sentence. "
        "Output: the names of the best matches, which you can then call. Use it before you say that you "
        "cannot do something, once for each kind of task. Do not use it if a listed tool fits."
    )
    schema = {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "The task, such as 'cancel a customer's order'."}
        },
        "required": ["query"],
    }
    effect = "read"
    timeout = 600.0  # the first search builds the index

    def __init__(self, source: Searchable) -> None:
        self._source = source

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {"query": super().validate(arguments)["query"]}

    async def invoke(self, ctx: Context[Any]) -> ToolOutput | str:
        source = self._source
        try:
            ranked = await threads.in_thread(
                source.ranked, await source.everything(ctx), ctx.arguments["query"]
            )
        except ConfigError as error:
            raise ToolError(f"Tool search is not set up: {error}") from error
        found: list[str] = []
        for tool in ranked:
            if len(found) == source.limit:
                break
            if await may_find(tool, ctx):
                found.append(tool.name)
        if not found:
            return "No tool matches. Try other words, or tell the user that there is no tool for it."
        on_offer = ctx.run.toolset.by_name
        new = [name for name in found if name not in on_offer]
        if len(on_offer) + len(new) > MAX_ON_OFFER and new:
            raise ToolError("This conversation holds as many tools as it can. Use those, or start a new one.")
        return ToolOutput(f"You can now call: {', '.join(found)}.", Marks(unlocked=tuple(new)))
