"""`mcp()`: the tools of a Model Context Protocol server."""

import logging
import os
import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

from handspan.runtime import threads
from handspan.runtime.extras import require
from handspan.sources.selection import Offer, Patterns, Selection
from handspan.tools.base import Effect, Options, Source, Tool
from handspan.types.context import Context
from handspan.types.errors import ConfigError

if TYPE_CHECKING:
    from mcp_types import Tool as Listed

    from handspan.sources.mcp_client.link import Link

LIST_SECONDS = 30.0  # not every server says when its tools change

log = logging.getLogger("handspan.mcp")


@dataclass(frozen=True, repr=False)
class Address:
    """How to reach a server, with `${NAME}` not yet filled in."""

    command: str | None = None
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    connect_timeout: float = 30.0


def mcp(
    command: str | os.PathLike[str] | None = None,
    args: Sequence[str | os.PathLike[str]] = (),
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
    connect_timeout: float = 30.0,
    include: Patterns | None = None,
    exclude: Patterns | None = None,
    prefix: str = "",
    trusted: bool = False,
    overrides: Mapping[str, Options] | None = None,
    **options: Unpack[Options],
) -> "McpSource":
    """The tools of the server that `command` starts, or of the one at `url`. Nothing starts until first use.

    Unless `trusted`, every tool is a write and its results are untrusted, whatever the server says of it.
    """
    if (not command) == (not url):
        raise ConfigError("An MCP server needs either a command, which starts it, or a url, and not both.")
    if url and (args or env or cwd):
        raise ConfigError("args, env and cwd go with a command. With a url, use headers.")
    if command and headers:
        raise ConfigError("headers go with a url. With a command, use env.")
    if command and not isinstance(command, str | os.PathLike):
        raise ConfigError("command is the program alone. Put the rest in args: mcp('npx', ['-y', 'server']).")
    if isinstance(args, str):
        raise ConfigError("args is a list, with one item for each argument: ['-y', 'server'].")
    if url and not url.lower().startswith(("http://", "https://", "${")):
        raise ConfigError("The url of an MCP server starts with http:// or https://.")
    if not (isinstance(connect_timeout, int | float) and connect_timeout > 0):
        raise ConfigError(f"connect_timeout must be a number of seconds above 0, not {connect_timeout!r}.")
    address = Address(
        command=str(command) if command else None,
        args=[str(arg) for arg in args],
        env=_texts("env", env),
        cwd=str(cwd) if cwd else None,
        url=url,
        headers=_texts("headers", headers),
        connect_timeout=connect_timeout,
    )
    selection = Selection(
        include=include, exclude=exclude, prefix=prefix, trusted=trusted, options=options, overrides=overrides
    )
    return McpSource(address, selection)


def _texts(option: str, given: Mapping[str, str] | None) -> dict[str, str]:
    for name, value in (given or {}).items():
        if value is None:
            raise ConfigError(f"{option} has no value for {name}. Give it one, such as '${{NAME}}'.")
    return {name: str(value) for name, value in (given or {}).items()}


class _Server:
    """Held by a source and by its tools. When the last of them is dropped, the server is stopped."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.opened: list[Link] = []  # at most one; a list, so that racing threads agree on the first

    async def link(self) -> "Link":
        if not self.opened:
            module = await threads.in_thread(require, "handspan.sources.mcp_client.link", "mcp")
            self.opened.append(link := module.Link(self.address))
            weakref.finalize(self, link.stop).atexit = False
        return self.opened[0]


class McpTool(Tool):
    takes_context = False

    def __init__(self, server: _Server, listed: "Listed", trusted: bool) -> None:
        from handspan.sources.mcp_client.schemas import usable_schema

        self._server = server
        self.listed = listed
        self.name = listed.name
        self.description = listed.description or listed.title or ""
        self.schema = usable_schema(listed.input_schema)
        self.effect = _hinted_effect(listed) if trusted else "write"
        self.untrusted = not trusted

    async def invoke(self, ctx: Context[Any]) -> Any:
        link = await self._server.link()
        return await link.call(self.listed.name, ctx.arguments, self.effect)


def _hinted_effect(listed: "Listed") -> Effect:
    if (hints := listed.annotations) is None:
        return "write"
    return "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"


def _identity(tool: Tool) -> tuple[str, str]:
    assert isinstance(tool, McpTool)
    return tool.name, tool.listed.model_dump_json()


class McpSource(Source):
    """One connection, shared by every run, thread and event loop."""

    def __init__(self, address: Address, selection: Selection) -> None:
        self._server = _Server(address)
        self._selection = selection
        self._tools: list[Tool] | None = None
        self._version = 0
        self._good_until = 0.0

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool]:
        link = await self._server.link()
        if self._tools is not None and self._version == link.version and time.monotonic() < self._good_until:
            return self._tools
        try:
            self._version, listed = await link.list_tools()
            self._tools = self._choose(listed)
        except ConfigError as error:
            if self._tools is None:
                raise
            # An outage costs the calls that meet it, and not every run.
            log.warning("Keeping the tools that were listed before. %s", error)
            self._version = link.version
        self._good_until = time.monotonic() + LIST_SECONDS
        return self._tools

    def _choose(self, listed: Sequence["Listed"]) -> list[Tool]:
        trusted = self._selection.trusted is True
        tools = self._selection.apply(Offer(McpTool(self._server, each, trusted)) for each in listed)
        # A tool that has not changed stays the same object, with its rate limit and its cache.
        before = {_identity(tool): tool for tool in self._tools or ()}
        return [before.get(_identity(tool), tool) for tool in tools]

    def close(self) -> None:
        """Stop the server, and wait for that. It starts again if the source is used again."""
        for link in self._server.opened:
            link.close()

    async def aclose(self) -> None:
        await threads.in_thread(self.close)

    def __repr__(self) -> str:
        return f"<MCP source {self._server.address.command or 'over HTTP'}>"
