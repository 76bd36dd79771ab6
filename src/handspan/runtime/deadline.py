"""Timeouts that wait while a debugger is stopped."""

import asyncio
import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

_TICK = 0.05
# The functions in which pdb and pydevd (VS Code, PyCharm) wait for the developer.
_WAITING = {("pdb", "interaction"), ("pydevd", "do_wait_suspend")}


class Expired(TimeoutError):
    """A `Deadline` passed, as opposed to a timeout of the code inside it."""


class _StopClock:
    """Adds up the time that a debugger holds the process. A stop may block the loop, so a thread watches."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.holds: list[object] = []
        self.deadlines: set[Deadline] = set()
        self.watching = False

    def stopped(self) -> bool:
        return bool(self.holds) or in_debugger()

    def watch(self) -> None:
        self.watching = True
        thread = threading.Thread(target=self._sample, name="handspan-stop-clock", daemon=True)
        thread.is_pydev_daemon_thread = thread.pydev_do_not_trace = True  # type: ignore[attr-defined]
        thread.start()

    def _sample(self) -> None:
        idle_ticks = 0
        while idle_ticks < 20:
            before = time.monotonic()
            time.sleep(_TICK)
            idle_ticks = 0 if self.deadlines else idle_ticks + 1
            if self.deadlines and self.stopped():
                self.seconds += time.monotonic() - before
        self.watching = False
        if self.deadlines:
            self.watch()


def in_debugger() -> bool:
    """Whether any thread is stopped at a debugger's prompt."""
    loaded = "pdb" in sys.modules or "pydevd" in sys.modules
    return loaded and any(map(_is_waiting, sys._current_frames().values()))


def _is_waiting(frame: FrameType | None) -> bool:
    while frame is not None:
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) in _WAITING:
            return True
        frame = frame.f_back
    return False


_clock = _StopClock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _StopClock.__init__(_clock))


@contextlib.contextmanager
def hold_deadlines() -> Iterator[None]:
    """Stop the clock of every deadline, as a debugger does."""
    _clock.holds.append(None)
    try:
        yield
    finally:
        _clock.holds.pop()


class Deadline:
    """`with Deadline(seconds):` cancels the task's work inside it when time is up, and raises `Expired`."""

    __slots__ = ("_cancelling", "_expired", "_seconds", "_stopped", "_task", "_timer")

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._expired = False

    def __enter__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._cancelling = task.cancelling()
        self._arm(self._seconds)
        _clock.deadlines.add(self)
        if not _clock.watching:
            _clock.watch()

    def task_was_cancelled(self) -> bool:
        """After the block: whether someone else cancelled the task during it."""
        return self._task.cancelling() > self._cancelling

    def _arm(self, seconds: float) -> None:
        self._stopped = _clock.seconds
        self._timer = self._task.get_loop().call_later(seconds, self._fire)

    def _fire(self) -> None:
        owed = _clock.seconds - self._stopped
        if owed or _clock.stopped():
            self._arm(owed + 2 * _TICK)
        else:
            self._expired = True
            self._task.cancel()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._timer.cancel()
        _clock.deadlines.discard(self)
        if self._expired and self._task.uncancel() <= self._cancelling and kind is not None:
            raise Expired(f"No result after {self._seconds:g} s") from None
