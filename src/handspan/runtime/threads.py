"""Runs blocking code off the event loop.

`ThreadPoolExecutor` will not do: its size makes calls queue behind hung ones, and it joins its threads at
exit, so a tool that timed out would keep the process alive.
"""

import asyncio
import contextlib
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 30.0

_Job = tuple[Callable[[], Any], asyncio.Future[Any]]
_idle: list[queue.SimpleQueue[_Job]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> asyncio.Future[T]:
    """Start `function` now, with the caller's context variables. A cancel does not stop it."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="handspan-worker", daemon=True).start()
    inbox.put((partial(contextvars.copy_context().run, function, *args, **kwargs), future))
    return future


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, async or blocking."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    value = await in_thread(function, *args, **kwargs)
    return await value if inspect.isawaitable(value) else value


def _work(inbox: queue.SimpleQueue[_Job]) -> None:
    while True:
        try:
            _do(inbox, *inbox.get(timeout=IDLE_SECONDS))
        except queue.Empty:
            with contextlib.suppress(ValueError):  # not in the list: a job is on its way
                _idle.remove(inbox)
                return


def _do(inbox: queue.SimpleQueue[_Job], function: Callable[[], Any], future: asyncio.Future[Any]) -> None:
    value = error = None
    try:
        value = function()
    except StopIteration as stop:  # a future cannot hold this one
        error = RuntimeError(f"The function raised {stop!r}")
    except BaseException as raised:
        error = raised  # type: ignore[assignment]
    _idle.append(inbox)
    with contextlib.suppress(RuntimeError):  # the loop has closed
        future.get_loop().call_soon_threadsafe(_deliver, future, value, error)


def _deliver(future: asyncio.Future[Any], value: Any, error: BaseException | None) -> None:
    if future.done():
        if inspect.iscoroutine(value):
            value.close()
    elif error is None:
        future.set_result(value)
    else:
        future.set_exception(error)
