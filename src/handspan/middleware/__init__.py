"""Hooks around a run, a model request and a tool call, and the guards built on them."""

from handspan.middleware.guard import Guard
from handspan.types.errors import Blocked
from handspan.types.messages import Call, UserMessage
from handspan.types.middleware import Middleware, ModelNext, RunNext, ToolNext
from handspan.types.model import Reply, Request

__all__ = [
    "Blocked",
    "Call",
    "Guard",
    "Middleware",
    "ModelNext",
    "Reply",
    "Request",
    "RunNext",
    "ToolNext",
    "UserMessage",
]
