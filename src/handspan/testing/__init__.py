"""Test an agent with no network: script its model, and swap that into an agent that a module built."""

import contextlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from handspan.agent import Agent
from handspan.models import ModelSpec, get_model
from handspan.stores import MemoryStore, Store, get_store
from handspan.tools.values import to_text
from handspan.types.errors import ModelError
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
    agent: Agent[Any], *, model: ModelSpec | None = None, store: Store | str | None = None
) -> Iterator[Agent[Any]]:
    """Swap an agent's model or store inside the block, for every thread."""
    original = agent._setup
    agent._setup = replace(
        original,
        model=original.model if model is None else get_model(model),
        store=original.store if store is None else get_store(store),
    )
    try:
        yield agent
    finally:
        agent._setup = original
