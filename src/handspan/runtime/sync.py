"""The one background event loop behind every blocking entry point, so that pools last between calls."""

import asyncio
import concurrent.futures.thread
import contextlib
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from handspan.runtime.background import drain
from handspan.types.errors import ConfigError

T = TypeVar("T")


class _Shared:
    loop: asyncio.AbstractEventLoop | None = None
    thread: threading.Thread | None = None
    lock = threading.Lock()
    inherited: list[object] = []


def submit(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    """Start `work` on the background loop, with the caller's context variables."""
    with _Shared.lock:
        if _Shared.loop is None:
            _Shared.loop = asyncio.new_event_loop()
            _Shared.thread = threading.Thread(
                target=_serve, args=(_Shared.loop,), name="handspan", daemon=True
            )
            _Shared.thread.start()
    return asyncio.run_coroutine_threadsafe(work, _Shared.loop)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:  # a task hands these two to whoever awaits it, and also stops its loop with them
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            return loop.run_forever()


def wait(work: Coroutine[Any, Any, T]) -> T:
    """Block until `work` is done. Ctrl-C cancels it."""
    try:
        refuse_deadlock()
    except ConfigError:
        work.close()
        raise
    future = submit(work)
    try:
        return future.result()
    finally:
        future.cancel()


def refuse_deadlock() -> None:
    if threading.current_thread() is _Shared.thread:
        raise ConfigError(
            "A blocking call here would wait for itself. In an async tool, await the async form."
        )


async def _let_writes_end() -> None:
    for _ in range(10):  # a cancel takes a few turns of the loop to reach the run and start its clean-up
        await asyncio.sleep(0)
    await drain()


def finish_writes() -> None:
    if _Shared.loop is not None:
        with contextlib.suppress(KeyboardInterrupt):
            wait(_let_writes_end())


def _start_afresh() -> None:
    _Shared.inherited.append(_Shared.loop)  # closing it would unhook the parent's sockets
    _Shared.loop = _Shared.thread = None
    _Shared.lock = threading.Lock()


# Unlike `atexit`, this runs while thread pools still take work, which a write may need.
with contextlib.suppress(RuntimeError):  # imported during shutdown
    threading._register_atexit(finish_writes)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
