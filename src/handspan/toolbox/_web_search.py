"""Web search through Tavily."""

from typing import Any, Unpack

import msgspec

from handspan.toolbox._compact import compact
from handspan.toolbox._service import ServiceTool, one_text, present
from handspan.tools.base import Options
from handspan.types.errors import ConfigError, ToolError

_SPENT = "The plan's limit is reached"
_MEANINGS = {401: "The API key was refused", 429: "Too many searches", 403: _SPENT, 432: _SPENT, 433: _SPENT}


class _Hit(msgspec.Struct):
    url: str
    title: str | None = None
    content: str | None = None


class _Found(msgspec.Struct):
    results: list[_Hit]
    answer: str | None = None


class WebSearch(ServiceTool):
    name = "web_search"
    description = (
        "Search the web. Input: a short query. Output: a brief answer, and snippets of the best pages with "
        "their titles and links. Use it for news, recent events and facts that change. Do not use it for "
        "arithmetic, for private data, or where another tool gives the fact directly."
    )
    schema = one_text("query", "What to search for, in a few words.", 400)
    examples = {"Any news on the Artemis mission?": {"query": "Artemis mission latest news"}}
    key_variables = ("TAVILY_API_KEY",)
    max_results = 5

    async def look_up(self, query: str, /) -> dict[str, Any]:
        reply = await self.ask(
            "https://api.tavily.com/search",
            headers={"Authorization": f"Bearer {self.required_key()}"},
            json={"query": query, "max_results": self.max_results, "include_answer": True},
        )
        if not reply.ok:
            meaning = f"{_MEANINGS[reply.status]}. " if reply.status in _MEANINGS else ""
            raise self.refusal("Tavily", reply, meaning + reply.text)
        found = msgspec.json.decode(reply.body, type=_Found)
        if not found.results:  # an answer with no page behind it is a guess
            raise ToolError(f"No results were found for {query!r}. Try other words.")
        results = [
            present(title=compact(hit.title or "", 120), url=hit.url, snippet=compact(hit.content or "", 300))
            for hit in found.results[: self.max_results]
        ]
        return present(answer=compact(found.answer or "", 800), results=results)


def web_search(
    *,
    api_key: str | None = None,
    max_results: int = 5,
    base_url: str | None = None,
    trusted: bool = False,
    **options: Unpack[Options],
) -> WebSearch:
    """An answer and snippets from the web. The key is `api_key`, or else `TAVILY_API_KEY`."""
    if type(max_results) is not int or not 1 <= max_results <= 20:
        raise ConfigError(f"max_results must be a whole number from 1 to 20, not {max_results!r}.")
    made = WebSearch(base_url, api_key)
    made.max_results, made.untrusted = max_results, trusted is not True
    return made.configure(**options)
