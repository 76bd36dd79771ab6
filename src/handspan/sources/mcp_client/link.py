"""Lists and calls a server's tools from any event loop, over a connection that is remade when lost."""

import asyncio
import concurrent.futures
import contextlib
import os
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

import httpx2
import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from handspan.runtime.secrets import redact
from handspan.runtime.sync import submit
from handspan.sources.mcp_client.connection import CLOSE_SECONDS, Connection
from handspan.sources.mcp_client.content import to_value
from handspan.sources.mcp_client.http import Http
from handspan.sources.mcp_client.stdio import Stdio
from handspan.sources.mcp_client.transports import STATUSES, log, too_long
from handspan.tools.base import Effect
from handspan.types.errors import ConfigError, OutcomeUnknown, ToolError, Unavailable

if TYPE_CHECKING:
    from handspan.sources._mcp import Address

T = TypeVar("T")
Listing = tuple[int, list[types.Tool]]

MAX_TOOLS = 10_000

_NOT_RUN = "The tool's server is not available, so the call did not run."


class Link:
    """Its connection lives on the shared background loop, which outlasts any `asyncio.run`."""

    def __init__(self, address: "Address") -> None:
        self.version = 0  # goes up whenever the tools may have changed
        self._address = address
        self._connection: Connection | None = None
        self._listing: asyncio.Task[Listing] | None = None

    async def list_tools(self) -> Listing:
        return await self._at_home(self._shared_listing())

    async def call(self, name: str, arguments: dict[str, Any], effect: Effect) -> Any:
        return to_value(await self._at_home(self._call(name, arguments, effect)))

    def stop(self) -> None:
        if self._connection is not None:
            self._connection.stop()

    def close(self) -> None:
        self.stop()
        connection = self._connection
        if connection is not None and connection.pid == os.getpid() and not _runs(connection.loop):
            concurrent.futures.wait([connection.ended], CLOSE_SECONDS)

    async def _at_home(self, work: Coroutine[Any, Any, T]) -> T:
        if self._connection is not None and _runs(self._connection.loop):
            return await work
        return await asyncio.wrap_future(submit(work))

    def _connect(self) -> Connection:
        if self._connection is None or not self._connection.usable:
            transport = Http(self._address) if self._address.url else Stdio(self._address)
            self._connection = Connection(transport, self._changed)
            self._changed()
        return self._connection

    def _changed(self) -> None:
        self.version += 1

    async def _shared_listing(self) -> Listing:
        if self._listing is None or self._listing.done() or not _runs(self._listing.get_loop()):
            self._listing = asyncio.create_task(self._list())
            self._listing.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._listing)

    async def _list(self, again: bool = True) -> Listing:
        STATUSES.set([])
        connection = self._connect()
        client = await connection.client()
        version = self.version
        try:
            async with asyncio.timeout(self._address.connect_timeout):
                return version, await _all_pages(client)
        except (MCPError, ValueError, TimeoutError) as error:
            if isinstance(error, SessionNotFoundError):
                connection.drop()
            if again and not connection.usable and not connection.stopped:
                return await self._list(again=False)
            transport = connection.transport
            problem = f"{transport.label} did not list its tools. {transport.explain(error)}"
            raise ConfigError(redact(problem)) from None

    async def _call(
        self, name: str, arguments: dict[str, Any], effect: Effect, again: bool = True
    ) -> types.CallToolResult:
        connection = self._connect()
        try:
            client = await connection.client()
        except ConfigError as error:
            log.warning("%s", error)  # what the server wrote to its log is for the developer alone
            if again or effect != "idempotent":
                raise Unavailable(_NOT_RUN) from None
            raise OutcomeUnknown("The tool's server stopped during the call.") from None
        statuses: list[int] = []
        token = STATUSES.set(statuses)
        try:
            return await client.call_tool(name, arguments)
        except Exception as error:
            status = statuses[-1] if statuses else 0
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise Unavailable(_NOT_RUN) from error
            if connection.transport.overflowed:  # asking again would only bring the same reply
                raise (ToolError if effect == "read" else OutcomeUnknown)(f"{too_long()}.") from error
            if refused := isinstance(error, SessionNotFoundError):  # turned away unread
                connection.drop()
            lost = isinstance(error, ConnectionClosedError)
            if not (again and not connection.stopped and (refused or (lost and effect != "write"))):
                raise _failure(error, status, effect) from error
        finally:
            with contextlib.suppress(ValueError):  # collected while suspended, in another context
                STATUSES.reset(token)
        return await self._call(name, arguments, effect, again=False)


async def _all_pages(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    seen: set[str | None] = set()
    while cursor not in seen:
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if max(len(tools), len(seen)) > MAX_TOOLS:
            raise ValueError(f"It has over {MAX_TOOLS:,} tools or pages, which is the limit")
        cursor = page.next_cursor
    return list(tools.values())


def _failure(error: Exception, status: int, effect: Effect) -> ToolError:
    if isinstance(error, ConnectionClosedError):
        problem = "The connection to the tool's server was lost during the call."
    elif status >= 500 or status == 408:
        problem = f"The tool's server answered HTTP {status}."
    elif isinstance(error, MCPError) and not _is_stand_in(error, status):
        return ToolError(f"HTTP {status}: {error.message}" if status >= 300 else error.message)
    else:
        reason = f" ({error.message:.200})" if isinstance(error, MCPError) else ""
        problem = f"The answer of the tool's server could not be read{reason}."
    return Unavailable(problem) if effect == "read" else OutcomeUnknown(problem)


def _is_stand_in(error: MCPError, status: int) -> bool:
    """The SDK gives these codes to a reply that it cannot read, though the server took the request."""
    if not status:  # stdio
        return error.code == types.PARSE_ERROR
    return status < 300 and error.code in (types.PARSE_ERROR, types.INVALID_REQUEST, types.CONNECTION_CLOSED)


def _runs(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False
