"""The seam between the loop and storage."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict, Unpack

import msgspec

from handspan.types.calls import PendingCall
from handspan.types.entries import Entry, Status
from handspan.types.messages import Data
from handspan.types.model import Usage

BUSY_SECONDS = 30.0


class All(enum.Enum):
    """Lifts a filter. `None` cannot, because it is an owner like any other."""

    ALL = "all"


ALL = All.ALL


class RunKey(Data, frozen=True, omit_defaults=False):
    """Whose run this is. A sub-agent's run has a `parent`, and is no turn of its `conversation`."""

    user: str | None
    run_id: str
    conversation: str | None = None
    parent: str | None = None


class RunInfo(Data, frozen=True, omit_defaults=False):
    """A run in a list. "running" also covers a run whose process died."""

    run_id: str
    user: str | None
    conversation: str | None
    parent: str | None
    agent: str
    status: Status | Literal["running"]
    prompt: str  # its start
    started: float
    updated: float
    usage: Usage
    calls: int
    pending: tuple[PendingCall, ...]
    error: str | None

    def waiting(self) -> "list[Waiting]":
        return [
            Waiting(self.run_id, self.user, self.conversation, self.agent, self.updated, call)
            for call in self.pending
        ]


class StoredRun(Data, frozen=True):
    info: RunInfo
    entries: Sequence[Entry]


class ConversationInfo(Data, frozen=True):
    conversation: str
    user: str | None
    runs: int
    updated: float


class Waiting(Data, frozen=True):
    """A line of an approver's inbox."""

    run_id: str
    user: str | None
    conversation: str | None
    agent: str
    since: float
    call: PendingCall


class ToolStats(Data, frozen=True):
    name: str
    calls: int
    failures: int
    mean_seconds: float
    max_seconds: float


class RunQuery(TypedDict, total=False):
    user: str | All | None
    conversation: str | None
    parent: str | None
    run_id: str | None
    id_prefix: str | None  # of an id of up to 200 printable characters; unlike `search`, it is indexed
    status: str | None
    agent: str | None
    search: str | None  # in the prompt's start and the id
    after: RunInfo | None
    limit: int


class Journal(ABC):
    """One run, held by one driver until `close`. The driver appends to `entries`, and `flush` saves them."""

    key: RunKey  # as stored, if the run existed
    entries: list[Entry]
    earlier: Sequence[Entry] = ()  # of the conversation's runs before this one, in order
    latest: bool = True  # no later run in the conversation
    memo: dict[Any, Any] | None = None  # it may last from turn to turn of the conversation

    @abstractmethod
    async def flush(self) -> None:
        """Save the entries not yet saved, or raise `StoreError`.

        Several tasks may call it at once, and any of them may be cancelled; no entry is saved twice.
        """

    @abstractmethod
    async def amend(self, entries: Sequence[Entry]) -> None:
        """Append to the conversation's previous run, to close what it left open."""

    @abstractmethod
    async def close(self) -> None:
        """Flush and let go of the run, even if the flush fails or the caller is cancelled.

        A run with no entries leaves no trace.
        """


class Store(ABC):
    """Runs and conversations, by owner. Safe to share between threads and event loops.

    Lists are newest first. For the next page, pass the last item as `after`.
    """

    @abstractmethod
    async def open(self, key: RunKey, *, fresh: bool = False) -> Journal:
        """Take hold of a run and its conversation, waiting `BUSY_SECONDS` before `ConversationBusy`.

        A stored run keeps its own conversation and parent. `fresh` says that the id was just made, so that
        nobody else can know it.
        """

    @abstractmethod
    async def run(self, run_id: str, *, user: str | None = None) -> StoredRun | None:
        """Read a run without holding it."""

    @abstractmethod
    async def earlier(self, key: RunKey) -> list[Entry]:
        """The entries of the turns before this one, read without holding their conversation."""

    async def runs(self, **query: Unpack[RunQuery]) -> list[RunInfo]:
        """List top-level runs, or those under `parent`: by default the newest 50, of every user."""
        if unknown := query.keys() - RunQuery.__optional_keys__:
            raise TypeError(
                f"runs() takes no {min(unknown)!r}. It takes: {', '.join(RunQuery.__annotations__)}."
            )
        return await self._runs_for({"user": ALL, "limit": 50, **query})

    @abstractmethod
    async def _runs_for(self, query: RunQuery) -> list[RunInfo]: ...

    @abstractmethod
    async def conversations(
        self, *, user: str | All | None = ALL, after: ConversationInfo | None = None, limit: int = 50
    ) -> list[ConversationInfo]: ...

    @abstractmethod
    async def tool_stats(self, *, user: str | All | None = ALL) -> list[ToolStats]: ...

    @abstractmethod
    async def delete(
        self, *, user: str | None, conversation: str | None = None, run_id: str | None = None
    ) -> int:
        """Remove a run, a conversation or all of a user's data, sub-agents' runs too. Count the runs."""

    @abstractmethod
    async def prune(self, older_than: timedelta) -> int:
        """Remove whole conversations and lone runs last touched that long ago, unless they are paused."""

    async def pending(self, *, user: str | All | None = ALL) -> list[Waiting]:
        """List every call that waits for a decision."""
        return [each for info in await self._every(user=user, status="paused") for each in info.waiting()]

    def close(self) -> None:  # noqa: B027
        """Close idle connections now, not after a while or at exit. The store stays usable."""

    async def export(self, user: str | None) -> dict[str, Any]:
        """Return all that is stored of one user as JSON data, oldest run first."""
        found = (await self._every(user=user))[::-1]
        runs = []
        for info in found:
            found += await self._every(user=user, parent=info.run_id)
            if stored := await self.run(info.run_id, user=user):
                runs.append(stored)
        exported: dict[str, Any] = msgspec.json.decode(msgspec.json.encode({"user": user, "runs": runs}))
        return exported

    async def _every(self, **filters: Any) -> list[RunInfo]:
        found: list[RunInfo] = []
        while page := await self.runs(**filters, after=found[-1] if found else None, limit=500):
            found += page
        return found
