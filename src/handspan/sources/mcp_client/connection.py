"""One connection to a server, from start to end, in one task: the SDK must be left where it was entered."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import math
import os
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

import anyio
import mcp_types as types
from mcp import Client

from handspan.runtime.background import drain
from handspan.runtime.secrets import redact
from handspan.runtime.sync import wait
from handspan.sources.mcp_client.http import Http
from handspan.sources.mcp_client.stdio import Stdio
from handspan.sources.mcp_client.transports import STATUSES
from handspan.types.errors import ConfigError

CLOSE_SECONDS = 15.0  # more than the SDK's own steps, from closing the input to killing, add up to

_open: set["Connection"] = set()


class Connection:
    def __init__(self, transport: Stdio | Http, on_change: Callable[[], None]) -> None:
        self.transport = transport
        self.pid = os.getpid()
        self.loop = asyncio.get_running_loop()
        self.ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.stopped = False  # on purpose, so nothing should start it again
        self._on_change = on_change
        self._client: Client | None = None
        self._failure = f"{transport.label} was closed."
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + transport.address.connect_timeout)
        _open.add(self)
        # It outlives the run that happened to start it, so it takes none of that run's context.
        self._task = self.loop.create_task(self._live(), context=contextvars.Context())

    @property
    def usable(self) -> bool:
        if self.pid != os.getpid():
            return False
        if self.transport.exited and self._client is not None:
            self.drop()
        return not (self.stopped or self._scope.cancel_called or self.ended.done())

    async def client(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise ConfigError(self._failure)
        return self._client

    def drop(self) -> None:
        """Give up a broken connection. Call it on the connection's loop."""
        self._scope.cancel()

    def stop(self) -> None:
        """Safe on any thread, and in a finalizer. A forked child leaves its parent's servers alone."""
        if self.pid == os.getpid() and not self.ended.done():
            self.stopped = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(self.drop)

    async def _live(self) -> None:
        STATUSES.set([])
        failure: BaseException = TimeoutError()
        try:
            with self._scope:
                # A result that breaks its own schema is still the outcome of a call that has run.
                client = Client(
                    self._streams(), message_handler=self._hear, cache=None, validate_tool_results=False
                )
                async with client:
                    self._scope.deadline = math.inf
                    self._client = client
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            failure = error
            while isinstance(failure, BaseExceptionGroup):
                failure = failure.exceptions[0]
        finally:
            if self._client is None and not self.stopped:
                self._failure = redact(self._explain(failure))
            self._settled.set()
            _open.discard(self)
            self.ended.set_result(None)

    def _explain(self, error: BaseException) -> str:
        label, seconds = self.transport.label, self.transport.address.connect_timeout
        if isinstance(error, ConfigError):
            return f"{label} cannot be used. {error}"
        problem = "could not be reached"
        if isinstance(error, TimeoutError):
            problem = f"did not answer within connect_timeout, {seconds:g} s"
        return f"{label} {problem}. {self.transport.explain(error)}"

    @contextlib.asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        async with self.transport.open() as (incoming, outgoing):
            yield _Watched(incoming, self._hung_up), outgoing

    def _hung_up(self) -> None:
        if self._client is not None:  # before that, the handshake fails with a better reason
            self.drop()

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_change()


class _Watched:
    """Tells when a server hangs up, which the SDK reveals only by failing the next call.

    By then nobody can say whether that call was sent.
    """

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream = stream
        self._on_end = on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await anext(self._stream)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._on_end()
        await self._stream.aclose()


@atexit.register
def _close_all() -> None:
    own = [connection for connection in tuple(_open) if connection.pid == os.getpid()]
    if own:
        wait(drain())  # a write that a cancel left running still needs its server
    for connection in own:
        connection.stop()
    concurrent.futures.wait([connection.ended for connection in own], CLOSE_SECONDS)
