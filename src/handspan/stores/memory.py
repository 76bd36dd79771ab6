"""The default store. It keeps conversations, paused runs and runs given an id, for as long as the process."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain, takewhile
from typing import Any

from handspan.core.state import describe
from handspan.stores import memos
from handspan.stores.holds import Conflict, Hold, is_held, is_turn, one_owner, status_of
from handspan.types.entries import CallFinished, Entry, Started
from handspan.types.store import (
    ALL,
    All,
    ConversationInfo,
    Journal,
    RunInfo,
    RunKey,
    RunQuery,
    Store,
    StoredRun,
    ToolStats,
)

Group = tuple[str | None, str | None, str | None]  # a user, and either a conversation or a parent's id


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
        self._runs: dict[str | None, dict[str | None, _Kept]] = {}  # by user, then by id
        self._groups: dict[Group, dict[_Kept, None]] = {}  # each oldest first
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
            if kept := self._find(key.user, key.run_id):
                key = journal.key = kept.key
            if is_turn(key):
                await hold.take(("conversation", key.user, key.conversation or ""))
                journal.memo = memos.lend(self, key)
        except BaseException:
            hold.release()
            raise
        with self._lock:
            journal.load(self._find(key.user, key.run_id), self._turns(key), self._find(key.user, key.parent))
        return journal

    def _find(self, user: str | None, run_id: str | None) -> _Kept | None:
        return self._runs.get(user, {}).get(run_id)

    def _turns(self, key: RunKey) -> list[_Kept]:
        return list(self._groups.get(_group_of(key), ())) if is_turn(key) else []

    def _append(self, kept: _Kept, entries: Sequence[Entry], built_on: _Kept | None = None) -> None:
        key = kept.key
        with self._lock:
            if kept.deleted or (not kept.entries and built_on and built_on.deleted):
                raise Conflict
            if not kept.entries:
                self._runs.setdefault(key.user, {})[key.run_id] = kept
                self._groups.setdefault(_group_of(key), {})[kept] = None
            kept.entries += entries

    def _owned(
        self,
        user: str | All | None,
        conversation: str | None = None,
        run_id: str | None = None,
        parent: str | None = None,
    ) -> list[_Kept]:
        """The runs that match, by the narrowest index. Of a conversation alone, those are its turns."""
        found: list[_Kept | None] = []
        with self._lock:
            for owner in self._runs if isinstance(user, All) else [user]:
                if run_id is not None:
                    found.append(self._find(owner, run_id))
                elif parent is not None or conversation is not None:
                    found += self._groups.get(_group_of(RunKey(owner, "", conversation, parent)), ())
                else:
                    found += self._runs.get(owner, {}).values()
        return [kept for kept in found if kept and conversation in (None, kept.key.conversation)]

    async def run(self, run_id: str, *, user: str | None = None) -> StoredRun | None:
        kept = self._find(user, run_id)
        entries = tuple(kept.entries) if kept else ()
        return StoredRun(describe(kept.key, entries), entries) if kept and entries else None

    async def earlier(self, key: RunKey) -> list[Entry]:
        before = takewhile(lambda kept: kept.key != key, self._turns(key))
        return [entry for kept in before for entry in kept.entries]

    async def _runs_for(self, query: RunQuery) -> list[RunInfo]:
        words, prefix = (query.get("search") or "").casefold(), query.get("id_prefix") or ""
        parent, after = query.get("parent"), query.get("after")
        found = [
            kept
            for kept in self._owned(query["user"], query.get("conversation"), query.get("run_id"), parent)
            if kept.key.run_id.startswith(prefix)
            and kept.key.parent == parent
            and query.get("status") in (None, status_of(kept.entries))
            and query.get("agent") in (None, kept.started.agent)
            and (not words or words in f"{kept.started.prompt.content[:500]}\n{kept.key.run_id}".casefold())
            and (after is None or kept.place < (after.started, after.run_id, after.user or ""))
        ]
        found.sort(key=lambda kept: kept.place, reverse=True)
        return [describe(kept.key, tuple(kept.entries)) for kept in found[: max(query["limit"], 0)]]

    async def conversations(
        self, *, user: str | All | None = ALL, after: ConversationInfo | None = None, limit: int = 50
    ) -> list[ConversationInfo]:
        def place(info: ConversationInfo) -> tuple[float, str, str]:
            return info.updated, info.conversation, info.user or ""

        with self._lock:
            found = [
                ConversationInfo(name, owner, len(turns), next(reversed(turns)).entries[-1].at)
                for (owner, name, _), turns in self._groups.items()
                if name is not None and user in (ALL, owner)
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
        return self._remove(self._owned(one_owner(user), conversation, run_id), user)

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

        stale = [kept for group in groups.values() if all(map(is_stale, group)) for kept in group]
        return self._remove(stale, ALL)

    def _remove(self, doomed: list[_Kept], user: str | All | None) -> int:
        count = 0
        with self._lock:
            for kept in doomed:
                if not kept.deleted:
                    kept.deleted, key, count = True, kept.key, count + 1
                    doomed += self._groups.get((key.user, None, key.run_id), ())
                    _unlist(self._runs, key.user, key.run_id)
                    _unlist(self._groups, _group_of(key), kept)
        memos.forget(user)
        return count


def _group_of(key: RunKey) -> Group:
    return key.user, key.conversation if key.parent is None else None, key.parent


def _unlist(index: dict[Any, dict[Any, Any]], outer: object, inner: object) -> None:
    del index[outer][inner]
    if not index[outer]:
        del index[outer]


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
                memos.weigh(self._store, self)
