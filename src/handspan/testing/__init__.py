"""Test an agent with no network: script its model, and swap that into an agent that a module built."""

import contextlib
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from handspan.agent import Agent
from handspan.models import ModelSpec, get_model
from handspan.sources.search import Searchable
from handspan.stores import MemoryStore, Store, get_store
from handspan.tools.base import Source, Tool
from handspan.tools.toolset import Changed
from handspan.tools.values import to_text
from handspan.types.context import Context
from handspan.types.errors import ConfigError, ModelError
from handspan.types.messages import AssistantMessage, Call
from handspan.types.model import Model, Reply, Request, Usage

__all__ = ["MemoryStore", "ScriptedModel", "call", "override"]


def call(name: str, /, **arguments: Any) -> Call:
    """A call for a script. The loop gives it an id: `call_1`, `call_2` and so on."""
    return Call.parse("", name, to_text(arguments))


class ScriptedModel(Model):
    """Plays one item a turn, and keeps what it was sent in `requests`.

    An item is text, a `call(…)`, a list of those, a `Reply`, an exception to raise, a value to answer as
    JSON, or a function of the request that returns any of these. With `repeat`, the last plays for ever.
    """

    name = "scripted"
    free = True

    def __init__(self, *script: Any, repeat: bool = False) -> None:
        self.requests: list[Request] = []
        self._script = script
        self._repeat = repeat

    async def respond(self, request: Request) -> Reply:
        turn = len(self.requests)
        self.requests.append(request)
        if turn >= len(self._script) and not (self._repeat and self._script):
            raise ModelError(f"The script has {len(self._script)} turns, and the agent asked for one more.")
        item = self._script[min(turn, len(self._script) - 1)]
        if callable(item):
            item = item(request)
            item = await item if inspect.isawaitable(item) else item
        if isinstance(item, BaseException):
            raise item
        reply = item if isinstance(item, Reply) else self._reply(item, request)
        if request.sink:
            for word in re.findall(r"\s*\S+|\s+", reply.message.content):
                request.sink.text(word)
            for each in reply.message.calls:
                request.sink.call(each)
        return reply

    def _reply(self, item: Any, request: Request) -> Reply:
        is_turn = isinstance(item, list | tuple) and any(isinstance(part, Call) for part in item)
        parts = item if is_turn else [item]
        text = "".join(to_text(part) for part in parts if not isinstance(part, Call))
        calls = tuple(part for part in parts if isinstance(part, Call))
        read = sum(len(message.content) for message in request.messages) + len(request.instructions)
        usage = Usage(read // 4 + 1, len(text) // 4 + 10 * len(calls) + 1, cost=0.0)
        return Reply(AssistantMessage(text, calls), usage, model=self.name)


@contextlib.contextmanager
def override(
    agent: Agent[Any],
    *,
    model: ModelSpec | None = None,
    store: Store | str | None = None,
    results: Mapping[str, Any] | None = None,
) -> Iterator[Agent[Any]]:
    """Swap an agent's model or store inside the block, for every thread.

    The tools and sub-agents named in `results` keep their checks, but return that value instead of running.
    """
    if not isinstance(agent, Agent):
        raise ConfigError(f"override takes an Agent, not {agent!r}. To replace a tool, pass results=.")
    original = changed = agent._setup
    if model is not None:
        changed = replace(changed, model=get_model(model))
    if store is not None:
        changed = replace(changed, store=get_store(store))
    if results:
        changed = replace(changed, tools=(_Replaced(original.tools, results),), toolset=None)
    agent._setup = changed
    try:
        yield agent
    finally:
        agent._setup = original


class _Replaced(Changed):
    def __init__(self, items: Sequence[Tool | Source], results: Mapping[str, Any]) -> None:
        super().__init__(items, self._replace)
        self._results = results

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool]:
        tools = await super().tools(ctx)
        # A mistyped name would let the real tool run.
        known = {tool.name for tool in tools}
        if not any(isinstance(item, Searchable) for item in self._items) and self._results.keys() - known:
            raise ConfigError(f"results= names no tool: {', '.join(self._results.keys() - known)}.")
        return tools

    def _replace(self, tool: Tool) -> Tool:
        async def invoke(ctx: Context[Any]) -> Any:
            if isinstance(result := self._results[tool.name], Exception):
                raise result
            return result

        if tool.name not in self._results:
            return tool
        replaced = tool.configure()
        vars(replaced).update(invoke=invoke, delegates=False)
        return replaced
