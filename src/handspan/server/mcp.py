"""Offers an agent's tools to MCP clients. Every call takes the same pipeline as a model's."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from handspan.runtime import threads
from handspan.runtime.background import drain
from handspan.runtime.extras import require
from handspan.runtime.secrets import redact
from handspan.server.guard import USER, user_of
from handspan.sources.search.access import may_find
from handspan.sources.search.source import Searchable
from handspan.tools.base import Source, Tool
from handspan.types.calls import ToolCall
from handspan.types.context import Context, MakeDeps

if TYPE_CHECKING:
    from mcp.server import Server
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.types import ASGIApp, Receive, Scope, Send

    from handspan.agent import Agent

Identify = Callable[["Request"], Any]

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")

log = logging.getLogger("handspan.mcp")


async def serve_stdio(agent: "Agent[Any]", *, user: str | None = None, deps: MakeDeps | None = None) -> None:
    """Serve one client on standard input and output, until it hangs up and started writes have ended."""
    server = _server(agent, lambda _: user, deps)
    import anyio

    with anyio.CancelScope() as scope, _on_terminate(scope.cancel):
        async with require("mcp.server.stdio", "mcp").stdio_server(stdin=_input_lines()) as (reads, writes):
            # The SDK has moved the descriptor. This covers what `print` would keep in its buffer until exit.
            with contextlib.redirect_stdout(sys.stderr):
                try:
                    await server.run(reads, writes, server.create_initialization_options())
                finally:
                    with anyio.CancelScope(shield=True):
                        await drain()


@contextlib.contextmanager
def _on_terminate(stop: Callable[[], None]) -> Iterator[None]:
    """Clients send SIGTERM soon after they hang up, which by default would cut a write in half."""
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop)
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGTERM)


async def _input_lines() -> AsyncIterator[str]:
    """Take standard input away from the tools. The SDK's own reader would not stop for Ctrl-C."""
    wire = open(os.dup(0), encoding="utf-8", errors="replace")  # noqa: SIM115
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    while line := await threads.in_thread(wire.readline):
        yield line
    wire.close()  # only here: after a cancel, it would wait for the blocked read


def http_app(
    agent: "Agent[Any]",
    *,
    user: str | Identify | None = None,
    deps: MakeDeps | None = None,
    hosts: Sequence[str] | None = None,
) -> "Starlette":
    """An ASGI app that serves streamable HTTP at /mcp. Whoever mounts it must run its lifespan.

    `user` may be a function of the request, which returns None to refuse it. `hosts` are the names that
    the Host and Origin headers may hold: by default loopback's, and with "*" any.
    """
    server = _server(agent, lambda request: user_of(request) if callable(user) else user, deps)
    names = [hosts] if isinstance(hosts, str) else _LOOPBACK if hosts is None else hosts
    allowed = [f"{name}{port}" for name in names for port in ("", ":*")]
    security = require("mcp.server.transport_security", "mcp").TransportSecuritySettings(
        enable_dns_rebinding_protection="*" not in names,
        allowed_hosts=allowed,
        allowed_origins=[f"{scheme}://{host}" for host in allowed for scheme in ("http", "https")],
    )
    app = server.streamable_http_app(stateless_http=True, json_response=True, transport_security=security)
    if callable(user):
        app.add_middleware(_Authenticate, user)
    return app


class _Authenticate:
    def __init__(self, app: "ASGIApp", identify: Identify) -> None:
        self._app = app
        self._identify = identify

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        from starlette.requests import Request
        from starlette.responses import JSONResponse

        app = self._app
        if scope["type"] == "http":
            user = await threads.call(self._identify, Request(scope))
            scope = {**scope, USER: user}
            if not (user and isinstance(user, str)):
                app = JSONResponse({"error": "Not signed in."}, 401, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)


def _server(agent: "Agent[Any]", caller_of: Callable[[Any], Any], deps: MakeDeps | None) -> "Server[Any]":
    sdk = require("mcp.server", "mcp")
    import mcp_types as types
    from mcp.shared.exceptions import MCPError

    async def as_caller(method: Callable[..., Any], request: Any, *arguments: Any) -> Any:
        try:
            user = caller_of(request)
            return await method(*arguments, user=user, deps=deps and await threads.call(deps, user, None))
        except Exception as error:  # the SDK would send its text, which is the developer's to read
            log.error("An MCP request failed: %s", redact(f"{type(error).__name__}: {error}"))
            problem = f"The server failed with {type(error).__name__}. Its log says why."
            raise MCPError(types.INTERNAL_ERROR, problem) from None

    async def list_tools(ctx: Any, _: Any) -> types.ListToolsResult:
        items = [_Unfolded(item) if isinstance(item, Searchable) else item for item in agent.tools]
        tools = await as_caller(agent.replace(tools=items).list_tools, ctx.request)
        return types.ListToolsResult.model_validate({"tools": [_listed(tool) for tool in tools]})

    async def call_tool(ctx: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        call = await as_caller(agent.call_tool, ctx.request, params.name, params.arguments or {})
        return types.CallToolResult.model_validate(_result(call))

    @contextlib.asynccontextmanager
    async def lifespan(_: Any) -> AsyncIterator[None]:
        yield
        await drain()

    server: Server[Any] = sdk.Server(
        agent.name,
        version=version("handspan"),
        lifespan=lifespan,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    return server


class _Unfolded(Source):
    """The tools behind a search, which a client could not call unless they were listed."""

    def __init__(self, search: Searchable) -> None:
        self._search = search

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool]:
        return [tool for tool in await self._search.everything(ctx) if await may_find(tool, ctx)]


def _listed(tool: Tool) -> dict[str, Any]:
    return {
        "name": tool.spec.name,
        "description": tool.spec.description,
        "inputSchema": {"type": "object"} | tool.spec.schema,
        "annotations": {"readOnlyHint": tool.effect == "read", "idempotentHint": tool.effect != "write"},
    }


def _result(call: ToolCall) -> dict[str, Any]:
    content: list[dict[str, Any]] = [{"type": "text", "text": call.message().content}]
    for number, media in enumerate(call.media):
        if media.media_type.startswith("image/"):
            content.append({"type": "image", "mimeType": media.media_type, "data": media.data})
        else:
            file = {"uri": f"attachment:{call.id}/{number}", "mimeType": media.media_type, "blob": media.data}
            content.append({"type": "resource", "resource": file})
    return {"content": content, "isError": call.status != "ok"}
