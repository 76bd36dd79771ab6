"""A server at a URL, over streamable HTTP."""

import contextlib
import re
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.streamable_http import streamable_http_client

from handspan.runtime.secrets import is_secret_name, register_secret
from handspan.sources.http.templates import expand_environment
from handspan.sources.mcp_client.transports import MAX_REPLY_BYTES, STATUSES, expanded_values, too_long
from handspan.types.errors import ConfigError

if TYPE_CHECKING:
    from handspan.sources._mcp import Address


class Http:
    exited = overflowed = False

    def __init__(self, address: "Address") -> None:
        self.address = address
        # Hosted servers put the key in the path as well as in the query.
        self.label = "The MCP server at " + re.sub(r"(://)(?:[^/]*@)?([^/?#]*).*", r"\1\2", str(address.url))

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        url = expand_environment(str(self.address.url))
        headers = {name: value.strip() for name, value in expanded_values(self.address.headers).items()}
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise ConfigError(f"The header {name} holds a line break or non-ASCII text. Remove that.")
        for name, value in httpx2.QueryParams(urlsplit(url).query).items():
            if is_secret_name(name):
                register_secret(value)
        headers["Accept-Encoding"] = "identity"  # so that the cap counts what is held in memory
        timeout = httpx2.Timeout(None, connect=self.address.connect_timeout)  # each call has its own
        async with (
            httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks={"response": [_note]}) as client,
            streamable_http_client(
                url, http_client=client, max_sse_event_size=MAX_REPLY_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def explain(self, error: BaseException) -> str:
        status = (STATUSES.get() or [0])[-1]
        if status in (401, 403):
            return f"It answered HTTP {status}. Check the credentials in headers."
        cause = error.__cause__ or error
        problem = f"It answered HTTP {status}" if status >= 300 else str(cause) or type(cause).__name__
        if isinstance(error, TimeoutError):
            problem = "It may be overloaded"
        return f"{problem.rstrip('.')}. Check that it runs, and check url, which often ends in /mcp."


class _Capped(httpx2.AsyncByteStream):
    """The SDK limits an event, and reads a JSON reply whatever its size."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise httpx2.StreamError(too_long())
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _note(response: httpx2.Response) -> None:
    if not response.headers.get("Content-Type", "").lower().startswith("text/event-stream"):
        response.stream = _Capped(response.stream)
    in_session = "Mcp-Session-Id" in response.request.headers
    if response.status_code == 400 and in_session and b"session id" in (await response.aread()).lower():
        response.status_code = 404  # the rule for a forgotten session, which many servers get wrong
    if response.request.method == "POST" and (statuses := STATUSES.get()) is not None:
        statuses.append(response.status_code)
