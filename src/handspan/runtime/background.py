"""Work that must end even though whoever started it is gone, such as a write after a cancel."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_tasks: set[asyncio.Task[Any]] = set()


class _Lasting(asyncio.Task[T]):
    def cancel(self, msg: Any = None) -> bool:
        # `asyncio.run` cancels what is left while its loop is stopped, then waits for it to end.
        return self.get_loop().is_running() and super().cancel(msg)


def start_lasting(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task that the end of `asyncio.run` waits for. Await it through `asyncio.shield`."""
    task = _Lasting(work)
    _tasks.add(task)
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Task[Any]) -> None:
    _tasks.discard(task)
    if not task.cancelled():
        task.exception()


async def drain() -> None:
    """Wait until this event loop has no such work left. Servers call it before they exit."""
    loop = asyncio.get_running_loop()
    while tasks := [task for task in tuple(_tasks) if task.get_loop() is loop]:
        await asyncio.wait(tasks)
