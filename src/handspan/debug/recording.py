"""A stored run, with all that it takes to play it again."""

from typing import Any, Self

import msgspec

from handspan.core.state import fold
from handspan.stores import Store, get_store
from handspan.types.entries import Entry, Started
from handspan.types.errors import ConfigError, RunNotFound
from handspan.types.messages import Data, Message
from handspan.types.store import RunKey


class Recording(Data, frozen=True):
    run_id: str
    entries: tuple[Entry, ...]
    user: str | None = None
    conversation: str | None = None
    earlier: tuple[Message, ...] = ()  # what the conversation's earlier runs left
    agents: "dict[str, Recording]" = {}  # the runs of sub-agents, by call id

    def __post_init__(self) -> None:
        if not (self.entries and isinstance(self.entries[0], Started)):
            raise ConfigError("A recording begins with the entry that started its run.")

    @property
    def started(self) -> Started:
        assert isinstance(self.entries[0], Started)
        return self.entries[0]

    @classmethod
    async def load(cls, store: Store | str, run_id: str, *, user: str | None = None) -> Self:
        store = get_store(store)
        if (stored := await store.run(run_id, user=user)) is None:
            raise RunNotFound(
                f"There is no run {run_id!r} for this user. Check the id, the user and the store."
            )
        agents: dict[str, Recording] = {}
        for call_id, inner_run in fold(stored.entries).running.items():
            if inner_run and await store.run(inner_run, user=user):
                agents[call_id] = await cls.load(store, inner_run, user=user)
        info = stored.info
        before = await store.earlier(RunKey(user, run_id, info.conversation, info.parent))
        earlier = tuple(fold(before).transcript.messages)
        return cls(run_id, tuple(stored.entries), user, info.conversation, earlier, agents)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        try:
            return msgspec.convert(data, cls)
        except msgspec.ValidationError as error:
            raise ConfigError(f"This is no recording of a run: {error}. Export the run again.") from None
