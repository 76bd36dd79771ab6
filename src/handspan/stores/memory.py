"""The default store. It keeps conversations, paused runs and runs given an id, for as long as the process."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain, takewhile

from handspan.core.state import describe
from handspan.stores.holds import Conflict, Hold, is_held, is_turn, one_owner, status_of
from handspan.types.entries import CallFinished, Entry, Started
from handspan.types.store import (
    ALL,
    All,
    ConversationInfo,
    Journal,
    RunInfo,
    RunKey,
    Store,
    StoredRun,
    ToolStats,
)

Owned = tuple[str | None, str | None]


@dataclass(eq=False)
class _Kept:
    key: RunKey
    entries: list[Entry] = field(default_factory=list)
    deleted: bool = False

    @property
    def started(self) -> Started:
        first = self.entries[0]
        assert isinstance(first, Started)
        return first

    @property
    def place(self) -> tuple[float, str, str]:
        return self.started.at, self.key.run_id, self.key.user or ""


class MemoryStore(Store):
    def __init__(self) -> None:
        self._runs: dict[Owned, _Kept] = {}
        self._conversations: dict[Owned, list[_Kept]] = {}
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return "<Store memory>"

    async def open(self, key: RunKey, *, fresh: bool = False) -> Journal:
        journal = _MemoryJournal(self, key)
        if fresh and key.conversation is None:
            return journal
        hold = journal.hold = Hold(self)
        try:
            await hold.take(("run", key.user, key.run_id))
            if kept := self._runs.get((key.user, key.run_id)):
                key = journal.key = kept.key
            if is_turn(key):
                await hold.take(("conversation", key.user, key.conversation or ""))
        except BaseException:
            hold.release()
            raise
        with self._lock:
            turns = self._conversations.get((key.user, key.conversation), []) if is_turn(key) else []
            journal.load(
                self._runs.get((key.user, key.run_id)), turns, self._runs.get((key.user, key.parent))
            )
        return journal

    def _append(self, kept: _Kept, entries: Sequence[Entry], built_on: _Kept | None = None) -> None:
        key = kept.key
        with self._lock:
            if kept.deleted or (not kept.entries and built_on and built_on.deleted):
                raise Conflict
            if not kept.entries:
                self._runs[key.user, key.run_id] = kept
                if is_turn(key):
                    self._conversations.setdefault((key.user, key.conversation), []).append(kept)
            kept.entries += entries

    def _owned(
        self, user: str | All | None, conversation: str | None = None, run_id: str | None = None
    ) -> list[_Kept]:
        with self._lock:
            return [
                kept
                for kept in self._runs.values()
                if user in (ALL, kept.key.user)
                and conversation in (None, kept.key.conversation)
                and run_id in (None, kept.key.run_id)
            ]

    async def run(self, run_id: str, *, user: str | None = None) -> StoredRun | None:
        kept = self._runs.get((user, run_id))
        entries = tuple(kept.entries) if kept else ()
        return StoredRun(describe(kept.key, entries), entries) if kept and entries else None

    async def earlier(self, key: RunKey) -> list[Entry]:
        turns = tuple(self._conversations.get((key.user, key.conversation), ())) if is_turn(key) else ()
        return [entry for kept in takewhile(lambda kept: kept.key != key, turns) for entry in kept.entries]

    async def runs(
        self,
        *,
        user: str | All | None = ALL,
        conversation: str | None = None,
        parent: str | None = None,
        run_id: str | None = None,
        status: str | None = None,
        agent: str | None = None,
        search: str | None = None,
        after: RunInfo | None = None,
        limit: int = 50,
    ) -> list[RunInfo]:
        words = (search or "").casefold()
        found = [
            kept
            for kept in self._owned(user, conversation, run_id)
            if kept.key.parent == parent
            and status in (None, status_of(kept.entries))
            and agent in (None, kept.started.agent)
            and (not words or words in f"{kept.started.prompt.content[:500]}\n{kept.key.run_id}".casefold())
            and (after is None or kept.place < (after.started, after.run_id, after.user or ""))
        ]
        found.sort(key=lambda kept: kept.place, reverse=True)
        return [describe(kept.key, tuple(kept.entries)) for kept in found[: max(limit, 0)]]

    async def conversations(
        self, *, user: str | All | None = ALL, after: ConversationInfo | None = None, limit: int = 50
    ) -> list[ConversationInfo]:
        def place(info: ConversationInfo) -> tuple[float, str, str]:
            return info.updated, info.conversation, info.user or ""

        with self._lock:
            found = [
                ConversationInfo(name or "", owner, len(turns), turns[-1].entries[-1].at)
                for (owner, name), turns in self._conversations.items()
                if user in (ALL, owner)
            ]
        rest = [info for info in found if after is None or place(info) < place(after)]
        return sorted(rest, key=place, reverse=True)[: max(limit, 0)]

    async def tool_stats(self, *, user: str | All | None = ALL) -> list[ToolStats]:
        by_tool = defaultdict(list)
        for kept in self._owned(user):
            calls = {entry.call.id: entry.call for entry in kept.entries if isinstance(entry, CallFinished)}
            for call in calls.values():
                by_tool[call.name].append(call)
        return [
            ToolStats(
                name,
                len(calls),
                sum(call.status != "ok" for call in calls),
                sum(call.seconds for call in calls) / len(calls),
                max(call.seconds for call in calls),
            )
            for name, calls in sorted(by_tool.items())
        ]

    async def delete(
        self, *, user: str | None, conversation: str | None = None, run_id: str | None = None
    ) -> int:
        return self._remove(self._owned(one_owner(user), conversation, run_id))

    async def prune(self, older_than: timedelta) -> int:
        cutoff = time.time() - older_than.total_seconds()
        groups = defaultdict(list)
        for kept in self._owned(ALL):
            if kept.key.parent is None:
                groups[kept.key.user, kept.key.conversation or kept].append(kept)

        def is_stale(kept: _Kept) -> bool:
            return (
                kept.entries[-1].at < cutoff
                and status_of(kept.entries) != "paused"
                and not is_held(self, ("run", kept.key.user, kept.key.run_id))
            )

        return self._remove(kept for group in groups.values() if all(map(is_stale, group)) for kept in group)

    def _remove(self, chosen: Iterable[_Kept]) -> int:
        doomed = list(chosen)
        with self._lock:
            count, children = len(self._runs), defaultdict(list)
            for kept in self._runs.values():
                children[kept.key.user, kept.key.parent].append(kept)
            for kept in doomed:
                kept.deleted = True
                doomed += children.pop((kept.key.user, kept.key.run_id), ())
            self._runs = {owned: kept for owned, kept in self._runs.items() if not kept.deleted}
            self._conversations = {
                owned: left
                for owned, turns in self._conversations.items()
                if (left := [kept for kept in turns if not kept.deleted])
            }
            return count - len(self._runs)


class _MemoryJournal(Journal):
    hold: Hold | None = None
    _kept: _Kept | None = None  # None while the run is not worth keeping
    _built_on: _Kept | None = None  # the turn before, or the parent

    def __init__(self, store: MemoryStore, key: RunKey) -> None:
        self._store = store
        self.key = key
        self.entries = []

    def load(self, kept: _Kept | None, turns: list[_Kept], parent: _Kept | None) -> None:
        before = turns[: turns.index(kept)] if kept and turns else turns
        self.earlier = list(chain.from_iterable(turn.entries for turn in before))
        self.latest = len(before) >= len(turns) - (kept is not None)
        self._built_on = before[-1] if before else parent
        if kept or parent or self.key.parent is None:
            self._kept = kept or _Kept(self.key)
            self.entries = list(self._kept.entries)

    async def flush(self) -> None:
        if self._kept and (unsaved := self.entries[len(self._kept.entries) :]):
            if self.hold and self.hold.released:
                raise Conflict
            self._store._append(self._kept, unsaved, self._built_on)

    async def amend(self, entries: Sequence[Entry]) -> None:
        assert self._built_on is not None
        self._store._append(self._built_on, entries)

    async def close(self) -> None:
        if self._kept is None and self.entries and status_of(self.entries) == "paused":
            self._kept = _Kept(self.key)
        try:
            if self._kept:
                await self.flush()
        finally:
            if self.hold:
                self.hold.release()
