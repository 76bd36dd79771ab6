"""handspan lets a language model use tools: functions, HTTP APIs, OpenAPI services and MCP servers."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handspan.agent import Agent as Agent
    from handspan.core.result import Result as Result
    from handspan.files import load as load
    from handspan.models import get_model as get_model
    from handspan.stores import get_store as get_store
    from handspan.tools.base import Source as Source
    from handspan.tools.base import Tool as Tool
    from handspan.tools.function import tool as tool
    from handspan.types.calls import PendingCall as PendingCall
    from handspan.types.calls import ToolCall as ToolCall
    from handspan.types.context import Context as Context
    from handspan.types.errors import Blocked as Blocked
    from handspan.types.errors import ConfigError as ConfigError
    from handspan.types.errors import ConversationBusy as ConversationBusy
    from handspan.types.errors import DecisionRefused as DecisionRefused
    from handspan.types.errors import IncompleteAnswer as IncompleteAnswer
    from handspan.types.errors import InvalidOutput as InvalidOutput
    from handspan.types.errors import LimitExceeded as LimitExceeded
    from handspan.types.errors import ModelError as ModelError
    from handspan.types.errors import OutcomeUnknown as OutcomeUnknown
    from handspan.types.errors import RunError as RunError
    from handspan.types.errors import RunNotFound as RunNotFound
    from handspan.types.errors import RunPaused as RunPaused
    from handspan.types.errors import StoreError as StoreError
    from handspan.types.errors import ToolError as ToolError
    from handspan.types.errors import Unavailable as Unavailable
    from handspan.types.limits import Limits as Limits
    from handspan.types.messages import Media as Media
    from handspan.types.middleware import Middleware as Middleware
    from handspan.types.model import Settings as Settings
    from handspan.types.model import Usage as Usage

__version__ = "0.1.0"

# Each name is imported on first use, so that `handspan --help` does not pay for the library.
_EXPORTS = {
    "agent": "Agent",
    "core.result": "Result",
    "files": "load",
    "models": "get_model",
    "stores": "get_store",
    "tools.base": "Source Tool",
    "tools.function": "tool",
    "types.calls": "PendingCall ToolCall",
    "types.context": "Context",
    "types.errors": "Blocked ConfigError ConversationBusy DecisionRefused IncompleteAnswer InvalidOutput "
    "LimitExceeded ModelError OutcomeUnknown RunError RunNotFound RunPaused StoreError ToolError "
    "Unavailable",
    "types.limits": "Limits",
    "types.messages": "Media",
    "types.middleware": "Middleware",
    "types.model": "Settings Usage",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
_PACKAGES = ("evals", "events", "middleware", "sources", "testing", "toolbox", "tracing")

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name in _PACKAGES:
            return importlib.import_module(f"handspan.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'handspan' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"handspan.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*_HOMES, *_PACKAGES]
