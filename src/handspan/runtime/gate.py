"""A semaphore that tasks on different event loops can share, which asyncio's cannot be."""

import asyncio
import threading
from collections import OrderedDict


class Gate:
    def __init__(self, places: int = 1) -> None:
        self._places = places
        self._waiters: OrderedDict[asyncio.Future[None], None] = OrderedDict()
        self._lock = threading.Lock()

    def try_acquire(self) -> bool:
        with self._lock:
            free = self._places > 0
            self._places -= free
            return free

    async def acquire(self) -> None:
        with self._lock:
            if self._places:
                self._places -= 1
                return
            turn = asyncio.get_running_loop().create_future()
            self._waiters[turn] = None
        try:
            await turn
        except BaseException:
            with self._lock:
                granted = self._waiters.pop(turn, True)
            if granted:
                self.release()
            raise

    def release(self) -> None:
        with self._lock:
            while self._waiters:
                turn, _ = self._waiters.popitem(last=False)
                if not turn.get_loop().is_closed():
                    turn.get_loop().call_soon_threadsafe(_wake, turn)
                    return
            self._places += 1

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *_: object) -> None:
        self.release()


def _wake(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)
