"""Whose turn it is, within one process, to drive a run or a conversation."""

import asyncio
import os
import threading
import time
from collections.abc import Sequence
from weakref import WeakValueDictionary

from handspan.runtime.gate import Gate
from handspan.types import store as seam
from handspan.types.entries import Ended, Entry
from handspan.types.errors import ConfigError, ConversationBusy, StoreError
from handspan.types.store import RunKey

Name = tuple[str, str | None, str]  # "run" or "conversation", the user, the id


class Conflict(StoreError):
    """The run is no longer as its driver last saw it."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "This run was deleted, or another process took it over, so nothing more of it is stored or run "
            "here. If it still exists, resume it."
        )


class _Process:
    gates: WeakValueDictionary[tuple[object, Name], Gate]
    lock: threading.Lock

    @classmethod
    def reset(cls) -> None:
        cls.gates, cls.lock = WeakValueDictionary(), threading.Lock()


_Process.reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Process.reset)


def status_of(entries: Sequence[Entry]) -> str:
    return last.status if isinstance(last := entries[-1], Ended) else "running"


def one_owner(user: object) -> str | None:
    """A number would match nobody and `ALL` everybody, and a delete should do neither unnoticed."""
    if user is None or isinstance(user, str):
        return user
    raise ConfigError(f"user must be one owner, a string or None; not {user!r:.80}.")


def is_turn(key: RunKey) -> bool:
    return key.conversation is not None and key.parent is None


def is_held(store: object, name: Name) -> bool:
    gate = _Process.gates.get((store, name)) or Gate()
    if free := gate.try_acquire():
        gate.release()
    return not free


class Hold:
    """What one driver holds. It takes its run before its conversation, so two never wait for each other."""

    def __init__(self, store: object) -> None:
        self._store = store
        self._gates: list[Gate] = []
        self._deadline = time.monotonic() + seam.BUSY_SECONDS
        self.names: list[Name] = []
        self.released = False

    async def take(self, name: Name) -> None:
        with _Process.lock:
            gate = _Process.gates.setdefault((self._store, name), Gate())
        if not gate.try_acquire():
            try:
                async with asyncio.timeout(self._deadline - time.monotonic()):
                    await gate.acquire()
            except TimeoutError:
                raise _busy(name) from TimeoutError()
        self._gates.append(gate)
        self.names.append(name)

    async def wait(self, attempt: int) -> None:
        """Pause before asking again for what another process holds."""
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise _busy(self.names[-1]) from TimeoutError()
        await asyncio.sleep(min(0.005 * attempt, 0.2, left))

    def release(self) -> None:
        self.released = True
        while self._gates:
            self._gates.pop().release()


def _busy(name: Name) -> ConversationBusy:
    return ConversationBusy(f"The {name[0]} {name[2]!r} is still in use. Try again later.")
