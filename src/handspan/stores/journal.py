"""A run in a database, while one driver holds it.

Locks that die with their process say whose turn it is. Should one ever be lost, the key on (run, sequence)
still lets only one of two drivers record a call's start.
"""

import asyncio
import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, count

from handspan.stores import memos
from handspan.stores.connection import Connection
from handspan.stores.holds import Conflict, Hold, Name, is_turn
from handspan.stores.lane import Lane
from handspan.stores.rows import Row, find, load_entries, load_turns
from handspan.types.entries import Entry
from handspan.types.errors import StoreError
from handspan.types.store import Journal, RunKey


def lock_number(name: Name) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(name).encode(), digest_size=8).digest()) >> 2


class _Locks(Hold):
    """A hold that other processes see too. These two methods run on the lane's thread."""

    def __init__(self, lane: Lane) -> None:
        super().__init__(lane)
        self._lane = lane
        self._connection: Connection | None = None
        self._numbers: list[int] = []

    def lock(self, connection: Connection) -> bool:
        """A new connection has to take the locks again."""
        self._lane.holders.add(self)
        if connection is not self._connection:
            self._connection, self._numbers = connection, []
        for name in self.names[len(self._numbers) :]:
            if not connection.lock(number := lock_number(name), self):
                return False
            self._numbers.append(number)
        return True

    def unlock(self) -> None:
        with contextlib.suppress(StoreError):  # a lost connection has let go by itself
            while self._connection and self._numbers:
                self._connection.unlock(self._numbers.pop())
        self._lane.holders.discard(self)
        self.release()


class SqlJournal(Journal):
    def __init__(self, lane: Lane, key: RunKey) -> None:
        self._lane = lane
        self._hold = _Locks(lane)
        self._row = Row(key)
        self._previous: Row | None = None
        self._saved = 0

    async def open(self, fresh: bool) -> None:
        """Nobody can wait for a fresh run before it is stored, so its lock is taken with its first write."""
        key = self._row.key
        try:
            await self._hold.take(("run", key.user, key.run_id))
            if not fresh:
                await self._once_locked(self._load_run)
                key = self._row.key
            if is_turn(key):
                await self._hold.take(("conversation", key.user, key.conversation or ""))
                await self._once_locked(self._load_conversation)
        except BaseException:
            self._release()
            raise
        self.key, self.entries = key, self._row.entries
        self._saved = self._row.written = len(self.entries)

    async def flush(self) -> None:
        if (wanted := len(self.entries)) > self._saved:
            await self._lane.submit(partial(self._save, self._row, wanted), writes=True)
            self._saved = max(self._saved, wanted)

    async def amend(self, entries: Sequence[Entry]) -> None:
        previous = self._previous
        assert previous is not None
        previous.entries += entries
        await self._lane.submit(partial(self._save, previous, len(previous.entries)), writes=True)

    async def close(self) -> None:
        memos.weigh(self._lane, self)
        if (wanted := len(self.entries)) > self._saved:
            await self._lane.submit(
                partial(self._save, self._row, wanted), writes=True, then=self._hold.unlock
            )
            self._saved = wanted
        else:
            await self._release()

    def _release(self) -> asyncio.Future[None]:
        return self._lane.submit(None, then=self._hold.unlock)

    def __del__(self) -> None:
        if self._hold in self._lane.holders:  # its event loop was closed in mid-run
            self._lane.soon(self._hold.unlock)

    async def _once_locked(self, load: Callable[[Connection], None]) -> None:
        def attempt(connection: Connection) -> bool:
            if locked := self._hold.lock(connection):
                load(connection)
            return locked

        for tries in count(1):
            if await self._lane.submit(attempt):
                return
            await self._hold.wait(tries)

    # The rest runs on the lane's thread.

    def _save(self, row: Row, count: int, connection: Connection) -> None:
        if count <= row.written:
            return
        if self._hold.released or not self._hold.lock(connection):
            raise Conflict
        read = None if row.written else self._previous  # a new turn must not bring back a deleted one
        if read and not connection.run(
            f"SELECT 1 FROM handspan_runs WHERE id = ? {connection.KEEP_ROW}", read.id
        ):
            raise Conflict
        row.save(connection, count)

    def _load_run(self, connection: Connection) -> None:
        key = self._row.key
        if row := find(connection, key.user, key.run_id):
            if not is_turn(row.key):
                row.entries = load_entries(connection, row.id)
            self._row = row

    def _load_conversation(self, connection: Connection) -> None:
        key = self._row.key
        self.memo = memos.lend(self._lane, key)
        turns = load_turns(connection, key, self.memo)
        place = next((place for place, row in enumerate(turns) if row.id == self._row.id), len(turns))
        if place < len(turns):
            self._row = dataclasses.replace(turns[place], entries=list(turns[place].entries))
        else:
            self._row = Row(key, turn=(turns[-1].turn or 0) + 1 if turns else 1)
        self._previous = turns[place - 1] if place else None
        self.earlier = list(chain.from_iterable(row.entries for row in turns[:place]))
        self.latest = place >= len(turns) - 1
