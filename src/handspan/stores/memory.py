"""The default store. It keeps conversations, paused runs and runs given an id, for as long as the process."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain, islice
from weakref import WeakValueDictionary

from handspan.core.state import describe
from handspan.runtime.gate import Gate
from handspan.types import store as seam
from handspan.types.entries import CallFinished, Ended, Entry
from handspan.types.errors import ConversationBusy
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

Owned = tuple[str | None, str]


@dataclass(eq=False)
class _Kept:
    key: RunKey
    entries: list[Entry] = field(default_factory=list)


class MemoryStore(Store):
    def __init__(self) -> None:
        self._runs: dict[Owned, _Kept] = {}
        self._conversations: dict[Owned, list[_Kept]] = {}
        self._gates: WeakValueDictionary[tuple[str, Owned], Gate] = WeakValueDictionary()
        self._lock = threading.Lock()

    async def open(self, key: RunKey, *, fresh: bool = False) -> Journal:
        journal = _MemoryJournal(self, key, keep=key.conversation is not None or not fresh)
        if not journal.keep:
            return journal
        try:
            await self._hold(journal, "run", key.run_id)
            if kept := self._runs.get((key.user, key.run_id)):
                key = journal.key = kept.key
            if key.conversation is not None and key.parent is None:
                await self._hold(journal, "conversation", key.conversation)
        except BaseException:
            journal.release()
            raise
        with self._lock:
            journal.load(self._runs.get((key.user, key.run_id)), self._turns(key))
            if key.parent is not None:
                journal.keep = (key.user, key.parent) in self._runs
        return journal

    async def _hold(self, journal: "_MemoryJournal", kind: str, name: str) -> None:
        with self._lock:
            gate = self._gates.setdefault((kind, (journal.key.user, name)), Gate())
        if not gate.try_acquire():
            try:
                async with asyncio.timeout(seam.BUSY_SECONDS):
                    await gate.acquire()
            except TimeoutError:
                raise ConversationBusy(f"The {kind} {name!r} is still in use. Try again later.") from None
        journal.gates.append(gate)

    def _turns(self, key: RunKey) -> list[_Kept]:
        is_turn = key.conversation is not None and key.parent is None
        return self._conversations.get((key.user, key.conversation or ""), []) if is_turn else []

    def keep(self, key: RunKey) -> _Kept:
        with self._lock:
            kept = self._runs[key.user, key.run_id] = _Kept(key)
            if key.conversation is not None and key.parent is None:
                self._conversations.setdefault((key.user, key.conversation), []).append(kept)
        return kept

    def _owned(self, user: str | All | None) -> list[_Kept]:
        with self._lock:
            return [kept for kept in self._runs.values() if user in (ALL, kept.key.user) and kept.entries]

    async def run(self, run_id: str, *, user: str | None = None) -> StoredRun | None:
        kept = self._runs.get((user, run_id))
        entries = tuple(kept.entries) if kept else ()
        return StoredRun(describe(kept.key, entries), entries) if kept and entries else None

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
        found = [
            kept
            for kept in self._owned(user)
            if kept.key.parent == parent
            and conversation in (None, kept.key.conversation)
            and run_id in (None, kept.key.run_id)
            and status in (None, last.status if isinstance(last := kept.entries[-1], Ended) else "running")
            and (after is None or (kept.entries[0].at, kept.key.run_id) < (after.started, after.run_id))
        ]
        found.sort(key=lambda kept: (kept.entries[0].at, kept.key.run_id), reverse=True)
        infos = (describe(kept.key, kept.entries) for kept in found)
        words = (search or "").lower()
        matching = (
            info
            for info in infos
            if agent in (None, info.agent) and (words in info.prompt.lower() or words in info.run_id.lower())
        )
        return list(islice(matching, limit))

    async def conversations(
        self, *, user: str | All | None = ALL, after: ConversationInfo | None = None, limit: int = 50
    ) -> list[ConversationInfo]:
        with self._lock:
            found = [
                ConversationInfo(name, owner, len(turns), turns[-1].entries[-1].at)
                for (owner, name), turns in self._conversations.items()
                if user in (ALL, owner) and turns[-1].entries
            ]
        found.sort(key=lambda info: (info.updated, info.conversation), reverse=True)
        if after:
            found = [
                info
                for info in found
                if (info.updated, info.conversation) < (after.updated, after.conversation)
            ]
        return found[:limit]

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
        return self._remove(
            [
                kept
                for kept in self._owned(user)
                if conversation in (None, kept.key.conversation) and run_id in (None, kept.key.run_id)
            ]
        )

    async def prune(self, older_than: timedelta) -> int:
        cutoff = time.time() - older_than.total_seconds()

        def is_stale(kept: _Kept) -> bool:
            last = kept.entries[-1]
            return last.at < cutoff and not (isinstance(last, Ended) and last.status == "paused")

        roots = [kept for kept in self._owned(ALL) if kept.key.parent is None]
        live = {(kept.key.user, kept.key.conversation) for kept in roots if not is_stale(kept)}
        return self._remove(
            [
                kept
                for kept in roots
                if is_stale(kept)
                and (kept.key.conversation is None or (kept.key.user, kept.key.conversation) not in live)
            ]
        )

    def _remove(self, doomed: list[_Kept]) -> int:
        with self._lock:
            gone = {(kept.key.user, kept.key.run_id) for kept in doomed}
            for owned, kept in list(
                self._runs.items()
            ):  # a parent is kept before its children, or after a pause
                if any((owned[0], ancestor) in gone for ancestor in self._lineage(kept.key)):
                    gone.add(owned)
            for owned in gone:
                kept = self._runs.pop(owned, None)  # type: ignore[assignment]
                if kept and kept in (turns := self._turns(kept.key)):
                    turns.remove(kept)
                    if not turns:
                        del self._conversations[kept.key.user, kept.key.conversation or ""]
        return len(gone)

    def _lineage(self, key: RunKey) -> list[str]:
        parent = self._runs.get((key.user, key.parent)) if key.parent else None
        return [parent.key.run_id, *self._lineage(parent.key)] if parent else []


class _MemoryJournal(Journal):
    _kept: _Kept | None = None
    _previous: _Kept | None = None

    def __init__(self, store: MemoryStore, key: RunKey, keep: bool) -> None:
        self._store = store
        self.key = key
        self.keep = keep
        self.entries = []
        self.gates: list[Gate] = []

    def load(self, kept: _Kept | None, turns: list[_Kept]) -> None:
        before = turns[: turns.index(kept)] if kept in turns else turns  # type: ignore[arg-type]
        self.earlier = list(chain.from_iterable(turn.entries for turn in before))
        self.latest = len(before) >= len(turns) - (kept is not None)
        self._previous = before[-1] if before else None
        self._kept = kept
        self.entries = list(kept.entries) if kept else []

    async def flush(self) -> None:
        if self._kept is None and self.keep and self.entries:
            self._kept = self._store.keep(self.key)
        if self._kept is not None:
            self._kept.entries += self.entries[len(self._kept.entries) :]

    async def amend(self, entries: Sequence[Entry]) -> None:
        assert self._previous is not None
        self._previous.entries += entries

    async def close(self) -> None:
        if self.entries and isinstance(last := self.entries[-1], Ended) and last.status == "paused":
            self.keep = True
        await self.flush()
        self.release()

    def release(self) -> None:
        while self.gates:
            self.gates.pop().release()
