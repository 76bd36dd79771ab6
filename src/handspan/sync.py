"""A run in progress, as a blocking stream of events."""

import concurrent.futures
import queue
from typing import Generic, Self, TypeVar

from handspan.core.driver import Driver
from handspan.core.result import Result
from handspan.events import Event
from handspan.run import RunStream
from handspan.runtime.sync import refuse_deadlock, submit, wait
from handspan.types.errors import ConfigError

__all__ = ["SyncRunStream", "wait"]

T = TypeVar("T")


class SyncRunStream(Generic[T]):
    """Use it in `with`. Leaving the block early, by Ctrl-C too, cancels the run."""

    _ended: concurrent.futures.Future[Result[T]] | None = None

    def __init__(self, driver: Driver) -> None:
        self._stream: RunStream[T] = RunStream(driver)
        self.run_id = self._stream.run_id
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._error_seen = False
        driver.run.emit = self._events.put

    async def _follow(self) -> Result[T]:
        try:
            async with self._stream:
                return await self._stream.result()
        finally:
            self._events.put(None)

    def __enter__(self) -> Self:
        refuse_deadlock()
        self._ended = submit(self._follow())
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        ended = self._started()
        if not ended.done():
            self.cancel()
        if (error := ended.exception()) and kind is None and not self._error_seen:
            raise error

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        self._started()
        if (event := self._events.get()) is not None:
            return event
        self._events.put(None)
        self.result()
        raise StopIteration

    def result(self) -> Result[T]:
        """Wait for the end. A failed run raises its `RunError`; a cancelled one returns what it did."""
        self._error_seen = True
        return self._started().result()

    def cancel(self) -> None:
        async def cancel() -> None:
            self._stream.cancel()

        self._started()
        wait(cancel())

    def _started(self) -> concurrent.futures.Future[Result[T]]:
        if self._ended is None:
            raise ConfigError("Open the stream first: `with agent.stream_sync(…) as run:`.")
        return self._ended
