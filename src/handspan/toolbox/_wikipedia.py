"""Summaries from Wikipedia."""

import asyncio
import html
import re
import time
from typing import Any, Unpack
from urllib.parse import quote

import msgspec

from handspan.net.fetch import Reply
from handspan.net.waits import asked_wait
from handspan.runtime.gate import Gate
from handspan.sources.http.encodings import escape
from handspan.toolbox._compact import compact
from handspan.toolbox._service import NO_GUESS, ServiceTool, one_text, present, user_agent
from handspan.tools.base import Options
from handspan.types.errors import ConfigError, ToolError

HITS = 5
LONGEST_WAIT = 5.0  # seconds; if Wikipedia asks for more, calls fail until they have passed

_AT_ONCE = Gate(3)  # Wikimedia's rule for one client


class _Hit(msgspec.Struct):
    title: str
    snippet: str = ""


class _Hits(msgspec.Struct):
    search: list[_Hit]


class _Search(msgspec.Struct):
    query: _Hits | None = None


class _Summary(msgspec.Struct):
    title: str
    type: str = "standard"
    extract: str | None = None
    description: str | None = None
    content_urls: dict[str, dict[str, str | None]] = {}


class Wikipedia(ServiceTool):
    name = "wikipedia"
    description = (
        "Look up a topic on Wikipedia. Input: a name or a few search words. Output: the title, summary and "
        "link of the best article, and other matching titles. Use it for established facts about people, "
        "places, history and science. Do not use it for news, live data or arithmetic."
    )
    schema = one_text("query", "The topic, such as 'Marie Curie'. Not a whole question.", 300)
    examples = {"Who was Ada Lovelace?": {"query": "Ada Lovelace"}}
    site = "https://en.wikipedia.org"
    contact = ""
    _quiet_until = 0.0

    async def look_up(self, query: str, /) -> dict[str, Any]:
        hits = await self._search(query)
        for hit in hits:
            reply = await self._get(f"/api/rest_v1/page/summary/{escape(hit.title.replace(' ', '_'))}")
            if reply.status == 404:  # the search index lags behind deletions
                continue
            if not reply.ok:
                raise self.refusal("Wikipedia", reply)
            others = [other for other in hits if other is not hit]
            return self._result(msgspec.json.decode(reply.body, type=_Summary), hit, others)
        raise ToolError(f"No Wikipedia article was found for {query!r}. Try other words.")

    async def _search(self, query: str) -> list[_Hit]:
        fields = {"action": "query", "list": "search", "srsearch": query, "srlimit": HITS, "format": "json"}
        reply = await self._get("/w/api.php", fields)
        found = msgspec.json.decode(reply.body, type=_Search).query if reply.ok else None
        if found is None:  # api.php reports some errors with HTTP 200
            raise self.refusal("Wikipedia", reply)
        return sorted(found.search[:HITS], key=lambda hit: hit.title.casefold() != query.casefold())

    async def _get(self, path: str, query: dict[str, Any] | None = None) -> Reply:
        agent = f"{user_agent().removesuffix(')')}; {self.contact})" if self.contact else user_agent()
        async with _AT_ONCE:
            for _ in range(2):
                await self._keep_quiet()
                reply = await self.ask(self.site + path, query, headers={"User-Agent": agent})
                if reply.status != 429 or (wait := asked_wait(reply.headers)) is None:
                    break
                self._quiet_until = time.monotonic() + wait
                if wait > LONGEST_WAIT:
                    break
            return reply

    async def _keep_quiet(self) -> None:
        """Obey the last Retry-After. Wikimedia blocks clients that do not."""
        wait = self._quiet_until - time.monotonic()
        if wait > LONGEST_WAIT:
            raise ToolError(f"Wikipedia takes no requests for another {wait:.0f} s (HTTP 429). {NO_GUESS}")
        if wait > 0:
            await asyncio.sleep(wait)

    def _result(self, page: _Summary, hit: _Hit, others: list[_Hit]) -> dict[str, Any]:
        url = page.content_urls.get("desktop", {}).get("page")
        url = url or f"{self.site}/wiki/{quote(page.title.replace(' ', '_'), safe='/():,')}"
        if page.type == "disambiguation":
            return present(
                title=page.title,
                summary="This name is ambiguous. Search again for the title that is meant.",
                url=url,
                matches=[f"{other.title}: {compact(_plain(other.snippet), 120)}" for other in others],
            )
        return present(
            title=page.title,
            description=compact(page.description or "", 120),
            summary=compact(page.extract or _plain(hit.snippet), 1000) or "The article has no summary.",
            url=url,
            matches=[other.title for other in others],
        )


def _plain(markup: str) -> str:
    return html.unescape(re.sub(r"<[^<>]*>", "", markup))


def wikipedia(
    *,
    language: str = "en",
    contact: str = "",
    base_url: str | None = None,
    trusted: bool = False,
    **options: Unpack[Options],
) -> Wikipedia:
    """The summary of the best article. `contact`, your URL or email address, goes in the User-Agent."""
    if not re.fullmatch(r"[a-z]+(-[a-z]+)*", str(language).lower()):
        raise ConfigError(f"language must be a Wikipedia's code, such as 'en' or 'de', not {language!r}.")
    made = Wikipedia(base_url)
    made.site, made.contact = f"https://{language.lower()}.wikipedia.org", " ".join(contact.split())
    made.untrusted = trusted is not True
    return made.configure(**options)
