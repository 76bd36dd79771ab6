"""Tools without code: HTTP requests, OpenAPI services and MCP servers, and search over many tools."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handspan.sources._mcp import mcp
    from handspan.sources.http.declared import http_tool
    from handspan.sources.rest.source import openapi
    from handspan.sources.search import searchable

__all__ = ["http_tool", "mcp", "openapi", "searchable"]

_MODULES = {"http_tool": "http.declared", "mcp": "_mcp", "openapi": "rest.source", "searchable": "search"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
