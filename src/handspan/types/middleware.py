"""Hooks around a run, a model request and a tool call."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from handspan.types.calls import ToolCall
from handspan.types.context import Context
from handspan.types.messages import Call, UserMessage
from handspan.types.model import Reply, Request

if TYPE_CHECKING:
    from handspan.core.result import Result

RunNext = Callable[[UserMessage | None], Awaitable["Result[Any]"]]
ModelNext = Callable[[Request], Awaitable[Reply]]
ToolNext = Callable[[Call], Awaitable[ToolCall]]


class Middleware:
    """Override any of the three. The first in an agent's list is the outermost."""

    async def run(self, ctx: Context[Any], prompt: UserMessage | None, proceed: RunNext) -> "Result[Any]":
        """Wrap a run, before its prompt is stored. `prompt` is None when a stored run goes on."""
        return await proceed(prompt)

    async def model(self, ctx: Context[Any], request: Request, proceed: ModelNext) -> Reply:
        """Wrap a model request, before its reply is stored."""
        return await proceed(request)

    async def tool(self, ctx: Context[Any], call: Call, proceed: ToolNext) -> ToolCall:
        """Wrap a call from validation to execution. What comes back is then encoded, redacted and capped.

        A call that must wait for approval leaves by an exception, and comes through again when approved.
        """
        return await proceed(call)


class CallPaused(BaseException):
    """Carries a request for approval out through middleware, past any `except Exception`."""


# These wrap every agent, outside its own middleware, and see results as the model will. Tracing adds to it.
OBSERVERS: list[Middleware] = []
