"""A run's events, numbered and kept for a while, so that a client can come back for the ones it missed."""

import asyncio
import os
import time
from collections import OrderedDict

from handspan.server import wire
from handspan.server.http import encode

KEEP_SECONDS = 600.0
KEEP_RUNS = 1000
KEEP_BYTES = 32 * 2**20
EVENT_BYTES = 100  # what an event takes in memory beside its text

# Names the numbering of events that come from a journal. It is the same in every process.
STORED = "stored"

Key = tuple[str | None, str]


class Feed:
    """`task` is set while this process drives the run. A gap in `events` is an earlier ending."""

    task: asyncio.Task[wire.Run] | None = None
    only_copy = False  # the store keeps nothing of this run

    def __init__(
        self,
        user: str | None,
        run_id: str,
        conversation: str | None,
        stored: list[wire.Event | None] | None = None,
    ) -> None:
        self.user = user
        self.run_id = run_id
        self.conversation = conversation
        self.events = stored or [wire.RunStarted(run_id, conversation)]
        self.numbering = STORED
        self._waiters: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    @property
    def key(self) -> Key:
        return self.user, self.run_id

    @property
    def result(self) -> wire.Run | None:
        return last.result if isinstance(last := self.events[-1], wire.RunFinished) else None

    def go_live(self, task: asyncio.Task[wire.Run]) -> None:
        self.task = task
        if self.result:
            self.events[-1] = None
        if self.numbering == STORED:
            self.numbering = os.urandom(4).hex()
        elif isinstance(self.events[-2], wire.TextDelta):  # the run broke off in the middle of a turn
            self.events.append(wire.TextReset())

    def end(self, run: wire.Run) -> None:
        self.task = None
        self.only_copy &= run.status != "paused"
        if self._timer:  # it would keep the feed in memory
            self._timer.cancel()
            self._timer = None
        self.add(wire.RunFinished(run))

    def add(self, event: wire.Event) -> None:
        self.events.append(event)
        self._wake()

    def _wake(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.pop()).done():
                waiter.set_result(None)

    async def wait(self, seconds: float) -> None:
        """Return at the next event, or within that long. One timer serves all the events in that time."""
        loop = asyncio.get_running_loop()
        self._timer = self._timer or loop.call_later(seconds, self._time_is_up)
        self._waiters.append(waiter := loop.create_future())
        await waiter

    def _time_is_up(self) -> None:
        self._timer = None
        self._wake()

    def position_after(self, event_id: str) -> int:
        """An id of another numbering says nothing of this one, so that client starts again."""
        numbering, _, number = event_id.strip().partition("-")
        known = numbering == self.numbering and number.isdecimal() and len(number) < 12
        return int(number) + 1 if known and int(number) < len(self.events) else 0

    def position_after_asking(self, call_ids: set[str]) -> int:
        """Where the run went on after it last asked about these calls."""
        position = 0
        for index, event in enumerate(self.events):
            if isinstance(event, wire.ApprovalNeeded) and (event.call.id in call_ids or position == index):
                position = index + 1
        return position


class Recent:
    """The feeds of runs that have stopped. The oldest goes first."""

    def __init__(self) -> None:
        self._feeds: OrderedDict[Key, tuple[Feed, float, int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Key) -> Feed | None:
        self._trim()
        return self._feeds[key][0] if key in self._feeds else None

    def put(self, feed: Feed) -> None:
        self.drop(feed.key)
        size = len(encode(feed.events)) + EVENT_BYTES * len(feed.events)
        self._feeds[feed.key] = (feed, time.monotonic() + KEEP_SECONDS, size)
        self._bytes += size
        self._trim()

    def drop(self, key: Key) -> None:
        if key in self._feeds:
            self._bytes -= self._feeds.pop(key)[2]

    def _trim(self) -> None:
        while self._feeds:
            key, (_, expires, _) = next(iter(self._feeds.items()))
            if len(self._feeds) <= KEEP_RUNS and self._bytes <= KEEP_BYTES and expires > time.monotonic():
                return
            self.drop(key)
