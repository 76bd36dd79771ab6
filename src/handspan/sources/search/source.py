"""`searchable`, and the tool that it gives the model."""

import importlib.util
import os
import threading
from collections.abc import Iterable, Sequence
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
    for module in ("bm25s", "Stemmer"):
        if not importlib.util.find_spec(module):  # they are slow to import, which waits for the first search
            require(module, "search")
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
        self._catalogues: dict[tuple[int, ...], _Catalogue] = {}
        self._lock = threading.Lock()

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool]:
        """The search tool, then what it found, in that order: a list that only grows suits a prompt cache."""
        known = self.catalogue(await self.everything(ctx)).by_name
        found = (
            [known[name] for name in ctx.run.state.transcript.unlocked if name in known] if ctx.run else []
        )
        # Checked again, since the names may come from a `history=` that the user could change.
        return [self._tool, *[tool for tool in found if await may_find(tool, ctx)]]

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
        return self.catalogue(tools).ranked(query)[: self.limit if limit is None else limit]

    def catalogue(self, tools: tuple[Tool, ...]) -> "_Catalogue":
        key = tuple(map(id, tools))
        with self._lock:
            catalogue = self._catalogues.pop(key, None) or _Catalogue(tools, *self._settings[1:3])
            self._catalogues[key] = catalogue
            if len(self._catalogues) > KEPT_INDEXES:
                del self._catalogues[next(iter(self._catalogues))]
        return catalogue

    def over(self, items: Sequence[Tool | Source]) -> "Searchable":
        """The same search over other tools."""
        return Searchable(items, *self._settings)


class _Catalogue:
    """One set of tools, indexed at its first search."""

    def __init__(
        self, tools: tuple[Tool, ...], embeddings: bool | None, vectors: str | os.PathLike[str] | None
    ) -> None:
        self.by_name = Toolset(tools).by_name
        self._tools, self._embeddings, self._vectors = tools, embeddings, vectors
        self._index: Index | None = None
        self._indexing = threading.Lock()

    def ranked(self, query: str) -> list[Tool]:
        if not self._tools:
            return []
        with self._indexing:
            if self._index is None:
                from handspan.sources.search import embedder, index

                specs = [tool.spec for tool in self._tools]
                self._index = index.Index(specs, embedder.get_embedder(self._embeddings), self._vectors)
        return [self._tools[position] for position in self._index.rank(query[:MAX_QUERY_CHARS])]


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

    async def invoke(self, ctx: Context[Any]) -> ToolOutput | str:
        source = self._source
        catalogue = source.catalogue(await source.everything(ctx))
        ranked = await threads.in_thread(catalogue.ranked, ctx.arguments["query"])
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
        unlocked: set[str] = ctx.run.memo.setdefault(
            SearchTool, set()
        )  # by the other searches of this turn too
        if new and len(unlocked.union(on_offer, new)) > MAX_ON_OFFER:
            raise ToolError("This conversation holds as many tools as it can. Use those, or start a new one.")
        unlocked.update(new)
        return ToolOutput(f"You can now call: {', '.join(found)}.", Marks(unlocked=tuple(new)))
