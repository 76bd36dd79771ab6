"""A run in progress, as an async stream of events."""

import asyncio
from collections import deque
from typing import Generic, Self, TypeVar

from handspan.core.driver import Driver
from handspan.core.result import Result
from handspan.events import Event
from handspan.types.errors import ConfigError

T = TypeVar("T")


class RunStream(Generic[T]):
    """Use it in `async with`. Leaving the block early cancels the run."""

    _task: asyncio.Task[Result[T]] | None = None

    def __init__(self, driver: Driver) -> None:
        self.run_id = driver.run.key.run_id
        self._driver = driver
        self._events: deque[Event] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._error_seen = self._accepted = False
        driver.run.emit = self._emit
        driver.on_accept = self._accept

    def _accept(self) -> None:
        self._accepted = True
        self._wake()

    def _emit(self, event: Event) -> None:
        self._events.append(event)
        if self._waiter is not None:
            self._wake()

    def _wake(self, _: object = None) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise ConfigError("A stream runs once. Call agent.stream() again.")
        self._task = asyncio.create_task(self._driver.drive())
        self._task.add_done_callback(self._wake)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task = self._started()
        if task.cancel():
            await asyncio.wait([task])
        if not task.cancelled() and (error := task.exception()) and kind is None and not self._error_seen:
            raise error

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            task = self._started()
            if task.done():
                await self.result()
                raise StopAsyncIteration
            self._waiter = task.get_loop().create_future()
            await self._waiter
        return self._events.popleft()

    async def accepted(self) -> None:
        """Wait until the run is under way, or raise what refused it, before a view sends its headers."""
        task = self._started()
        while not self._accepted and not task.done():
            self._waiter = task.get_loop().create_future()
            await self._waiter
        if not self._accepted:
            await self.result()

    async def result(self) -> Result[T]:
        """Wait for the end. A failed run raises its `RunError`; a cancelled one returns what it did."""
        task = self._started()
        if not task.done():
            await asyncio.wait([task])
        self._error_seen = True
        return self._driver.cancelled() if task.cancelled() else task.result()

    def cancel(self) -> None:
        self._started().cancel()

    def _started(self) -> asyncio.Task[Result[T]]:
        if self._task is None:
            raise ConfigError("Open the stream first: `async with agent.stream(…) as run:`.")
        return self._task
