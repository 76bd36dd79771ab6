"""A thread with a connection, which does the jobs of any event loop in order.

Writes that wait together share one commit, so many runs at once cost few disk syncs.
"""

import asyncio
import atexit
import contextlib
import copy
import os
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakSet

from handspan.stores.connection import Connection
from handspan.types.errors import StoreError

T = TypeVar("T")

IDLE_SECONDS = 30.0
MAX_BATCH = 200


@dataclass(slots=True)
class _Job:
    work: Callable[[Connection], Any] | None
    writes: bool
    then: Callable[[], None] | None
    future: asyncio.Future[Any] | None
    value: Any = None
    error: Exception | None = None


class Lane:
    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._reset()
        _lanes.add(self)

    def _reset(self) -> None:
        self.holders: set[object] = set()  # while there are any, the connection stays open for their locks
        self._connection: Connection | None = None
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._awake = False
        self._waking = threading.Lock()
        self._working = threading.Lock()

    def submit(
        self,
        work: Callable[[Connection], T] | None,
        *,
        writes: bool = False,
        then: Callable[[], None] | None = None,
    ) -> asyncio.Future[T]:
        """Queue `work`, which may be tried twice. `then` always follows, and a cancel stops neither."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._waking:
            self._jobs.put(_Job(work, writes, then, future))
            if not self._awake:
                threading.Thread(target=self._serve, name="handspan-store", daemon=True).start()
                self._awake = True
        return future

    def soon(self, then: Callable[[], None]) -> None:
        """For a holder, which keeps the thread awake. It takes no lock, so a finalizer may call it."""
        self._jobs.put(_Job(None, False, then, None))

    def close(self) -> None:
        """Close the connection, if no run depends on it. The next job opens another."""
        if self._working.acquire(timeout=1):
            if not self.holders:
                self._drop()
            self._working.release()

    def _serve(self) -> None:
        while True:
            try:
                self._do_batch([self._jobs.get(timeout=IDLE_SECONDS)])
            except queue.Empty:
                self.close()
                with self._waking:
                    if self._jobs.empty() and not self.holders:
                        self._awake = False
                        return

    def _do_batch(self, jobs: list[_Job]) -> None:
        while len(jobs) < MAX_BATCH and not self._jobs.empty():
            jobs.append(self._jobs.get())
        groups = [[job] for job in jobs if not job.writes]
        writes = [job for job in jobs if job.writes]
        unreachable = None  # once connecting fails, the rest of the batch does not wait for it again
        for group in [writes, *groups] if writes else groups:
            with self._working:
                unreachable = self._do(group, unreachable)
                for job in group:
                    if job.then:
                        job.then()
            _announce(group)

    def _do(self, jobs: list[_Job], unreachable: Exception | None, retry: bool = True) -> Exception | None:
        if jobs[0].work is None:
            return unreachable
        if unreachable:
            return _fail(jobs, unreachable)
        begun = False
        try:
            if self._connection is None or self._connection.is_lost():
                self._drop()
                self._connection, retry = self._connect(), False
            connection = self._connection
            if jobs[0].writes:
                connection.begin()
            begun = True
            for job in jobs:
                job.value = job.work and job.work(connection)
            if jobs[0].writes:
                connection.run("COMMIT")
            connection.undo.clear()
        except Exception as error:
            lost = self._roll_back()
            if lost and retry:  # the primary keys refuse a second copy, should the first have got through
                return self._do(jobs, None, retry=False)
            if not begun or lost:
                return _fail(jobs, error)
            if len(jobs) == 1:
                jobs[0].error = error
            else:  # one run's failure must not fail the others
                for job in jobs:
                    unreachable = self._do([job], unreachable)
        return unreachable

    def _roll_back(self) -> bool:
        """Return whether the connection is lost."""
        if (connection := self._connection) is None:
            return False
        while connection.undo:
            connection.undo.pop()()
        with contextlib.suppress(StoreError):  # there may be no transaction left
            connection.run("ROLLBACK")
        return connection.is_lost()

    def _drop(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()


def _fail(jobs: Sequence[_Job], error: Exception) -> Exception:
    for job in jobs:
        job.error = copy.copy(error)  # each run attaches its own result
    return error


def _announce(jobs: Sequence[_Job]) -> None:
    """Wake each event loop once."""
    for loop in {job.future.get_loop() for job in jobs if job.future}:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_deliver, jobs, loop)


def _deliver(jobs: Sequence[_Job], loop: asyncio.AbstractEventLoop) -> None:
    for job in jobs:
        if job.future is None or job.future.get_loop() is not loop or job.future.done():
            continue
        if job.error is None:
            job.future.set_result(job.value)
        else:
            job.future.set_exception(job.error)


_lanes: WeakSet[Lane] = WeakSet()
_stopped: list[Lane] = []
_forking = threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    for lane in list(_lanes):
        lane._working.acquire()
        _stopped.append(lane)
        if lane._connection and not lane._connection.SURVIVES_FORK:
            lane._drop()


def _after_fork_in_parent() -> None:
    while _stopped:
        _stopped.pop()._working.release()
    _forking.release()


def _after_fork_in_child() -> None:
    _after_fork_in_parent()
    for lane in _lanes:
        if lane._connection:
            lane._connection.disown()
        lane._reset()


@atexit.register
def _close_all() -> None:
    for lane in list(_lanes):
        lane.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
