"""What the process has worked out of its latest conversations, so that a late turn costs little.

Whoever puts a value in a memo checks it against the journal before using it, so forgetting is always safe.
"""

import os
import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from handspan.tools.values import to_text
from handspan.types.store import ALL, All, Journal, RunKey

MAX_CONVERSATIONS = 200
MAX_CHARS = 16_000_000  # of their entries as JSON; what is worked out from those takes a few times more


@dataclass(slots=True)
class _Memo:
    values: dict[Any, Any] = field(default_factory=dict)
    counted: int = 0  # entries
    chars: int = 0

    @property
    def weight(self) -> int:
        """Of a conversation that is too large, only the count is kept, so that it is not counted again."""
        return self.chars if self.chars <= MAX_CHARS else 0


class _Process:
    memos: OrderedDict[tuple[int, str | None, str | None], _Memo]
    lock: threading.Lock

    @classmethod
    def reset(cls) -> None:
        cls.memos, cls.lock = OrderedDict(), threading.Lock()


_Process.reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Process.reset)


def lend(store: object, key: RunKey) -> dict[Any, Any]:
    """For the run that holds the conversation."""
    name = (id(store), key.user, key.conversation)
    with _Process.lock:
        memo = _Process.memos.setdefault(name, _Memo())
        _Process.memos.move_to_end(name)
        if len(_Process.memos) > MAX_CONVERSATIONS:
            _Process.memos.popitem(last=False)
    return memo.values


def weigh(store: object, journal: Journal) -> None:
    """Count what a turn has added, as it ends, and drop the oldest memos until the rest fit."""
    name = (id(store), journal.key.user, journal.key.conversation)
    if (memo := _Process.memos.get(name)) is None or memo.values is not journal.memo:
        return
    added = [*journal.earlier, *journal.entries][memo.counted :]
    chars = len(to_text(added))
    with _Process.lock:
        memo.counted, memo.chars = memo.counted + len(added), memo.chars + chars
        if not memo.weight:
            memo.values.clear()
        total = sum(each.weight for each in _Process.memos.values())
        while total > MAX_CHARS:
            total -= _Process.memos.popitem(last=False)[1].weight


def forget(user: str | All | None) -> None:
    """After a delete, so that nothing of what was deleted stays in memory."""
    with _Process.lock:
        for name in [name for name in _Process.memos if user in (ALL, name[1])]:
            del _Process.memos[name]
