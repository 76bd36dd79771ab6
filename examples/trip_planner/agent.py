"""Plans a trip from three tools. Each still helps when the service behind it does not answer."""

import asyncio
import os
import re
from collections.abc import Awaitable
from typing import Annotated

from msgspec.structs import replace
from pydantic import Field

from handspan import Agent, Context, Limits, Middleware, ToolError, tool, toolbox
from handspan.middleware import Guard
from handspan.toolbox import compact
from handspan.tracing import traced

SEARCH_CHARS = 400
MAX_WORDS = 1000

INSTRUCTIONS = """\
You are a friendly trip planner. For a trip, call essential_info, budget_basics and local_flavor, once each.
Then write a plan in Markdown, of at most 500 words, with the headings Essentials, Budget and Day by day.
Where a result is general advice, say so. Do not make up prices or weather."""

# SERVICES_URL sends every request to one server of yours: a proxy, or a stand-in for tests.
_base_url = os.environ.get("SERVICES_URL") or None
_wikipedia = toolbox.wikipedia(base_url=_base_url, timeout=10)
_weather = toolbox.weather(base_url=_base_url, timeout=10)
_search = toolbox.web_search(base_url=_base_url, timeout=10, max_results=3)

Destination = Annotated[str, Field(min_length=1, max_length=100)]


@traced
async def wiki_summary(destination: str) -> str:
    page = await _wikipedia(query=destination)
    return f"{compact(page['summary'], 500)} ({page['url']})"


@traced
async def weather(destination: str) -> str:
    now = await _weather(city=destination)
    facts = [now.get("conditions"), f"{now['temperature_c']} °C" if "temperature_c" in now else None]
    return f"Weather now in {now['place']}: {', '.join(filter(None, facts))}."


@traced
async def search_api(query: str) -> str:
    found = await _search(query=query)
    text = found.get("answer") or " ".join(hit.get("snippet", "") for hit in found["results"])
    if not text.strip():
        raise ToolError("The search found pages with no text.")
    return compact(text, SEARCH_CHARS)


async def or_general(lookup: Awaitable[str], missing: str, advice: str) -> str:
    """Await a helper. If it fails, its span keeps the cause, and the model gets advice marked as general."""
    try:
        return await lookup
    except ToolError:
        return compact(f"General advice, as {missing} is not available: {advice}", SEARCH_CHARS)


# Anyone can write on the web, so these results are `untrusted`. If you add a tool that books or pays, it
# will need approval once the model has read one of them.
@tool(effect="read", untrusted=True)
async def essential_info(destination: Destination) -> str:
    """Return a summary of a destination and its weather now. Use it for every trip, but not for forecasts.

    Args:
        destination: The town, such as Lisbon.
    """
    about, now = await asyncio.gather(
        or_general(wiki_summary(destination), "a summary", "check entry rules, currency and local customs."),
        or_general(weather(destination), "the weather", "pack layers, and read a forecast before you go."),
    )
    return f"{about}\n{now}"


@tool(effect="read", untrusted=True)
async def budget_basics(destination: Destination, days: Annotated[int, Field(ge=1, le=365)]) -> str:
    """Return typical costs of lodging, meals and transport. Use it for a trip's budget, not for bookings.

    Args:
        destination: The town, such as Lisbon.
        days: The length of the trip.
    """
    return await or_general(
        search_api(f"{destination} travel budget for {days} days: daily cost of lodging, meals, transport"),
        "web search",
        f"price lodging, meals, transport and tickets for one day, multiply by {days}, and add a tenth.",
    )


@tool(effect="read", untrusted=True)
async def local_flavor(destination: Destination, interests: Annotated[str, Field(max_length=200)]) -> str:
    """Return local things to do that suit the traveller. Use it to fill a trip's days, not for costs.

    Args:
        destination: The town, such as Lisbon.
        interests: What the traveller likes, such as music and hiking.
    """
    return await or_general(
        search_api(f"{destination} authentic local experiences: {interests}"),
        "web search",
        f"visit a market, join a walking tour, and ask residents about {interests or 'their favourites'}.",
    )


TOOLS = [essential_info, budget_basics, local_flavor]


class UseEveryTool(Middleware):
    """A small model calls one tool and makes up the rest. Once it has begun, have it call the others."""

    async def model(self, ctx, request, proceed):
        used = {call.name for message in request.messages for call in getattr(message, "calls", ())}
        unused = [each.name for each in TOOLS if each.name not in used]
        if used and unused and request.settings.tool_choice == "auto":
            request = replace(request, settings=replace(request.settings, tool_choice=unused[0]))
        return await proceed(request)


def keep_it_short(ctx: Context, plan: str) -> str:
    """Instructions only ask for a short plan. This makes sure of it, and cuts at the end of a line."""
    words = list(re.finditer(r"\S+", plan))
    if len(words) < MAX_WORDS:
        return plan
    kept = plan[: words[MAX_WORDS - 20].start()]
    return kept.rsplit("\n", 1)[0].rstrip() + "\n\n*The plan was cut here to keep it short.*"


agent = Agent(
    os.environ.get("HANDSPAN_MODEL") or "local",
    name="trip_planner",
    instructions=INSTRUCTIONS,
    tools=TOOLS,
    limits=Limits(steps=5),
    middleware=[UseEveryTool(), Guard("length", answer=keep_it_short)],
)
