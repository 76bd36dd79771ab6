"""An agent's parts, as the loop sees them."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from handspan.core.output import Output
from handspan.tools.base import Source, Tool
from handspan.tools.toolset import Toolset
from handspan.types.context import Context
from handspan.types.limits import Limits
from handspan.types.middleware import Middleware
from handspan.types.model import Model, Settings
from handspan.types.store import Store

Instructions = str | Callable[[Context[Any]], str | Awaitable[str]]


class Setup(msgspec.Struct, frozen=True):
    model: Model
    name: str
    instructions: Instructions
    tools: tuple[Tool | Source, ...]
    toolset: Toolset | None  # None when a source decides at run time
    output: Output | None
    settings: Settings
    limits: Limits
    middleware: tuple[Middleware, ...]
    store: Store


def wrap(layers: Sequence[Middleware], hook: str, ctx: Context[Any], inner: Any) -> Any:
    """Put each layer's `hook` around `inner`, the first outermost."""
    for layer in reversed(layers):
        inner = partial(_enter, getattr(layer, hook), ctx, inner)
    return inner


def _enter(hook: Any, ctx: Context[Any], proceed: Any, value: Any) -> Any:
    return hook(ctx, value, proceed)
