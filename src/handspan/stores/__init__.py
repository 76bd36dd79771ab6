"""Where runs and conversations are kept."""

import os

from handspan.stores.memory import MemoryStore
from handspan.types.errors import ConfigError
from handspan.types.store import ALL, ConversationInfo, RunInfo, Store, StoredRun, ToolStats, Waiting

__all__ = [
    "ALL",
    "ConversationInfo",
    "MemoryStore",
    "RunInfo",
    "Store",
    "StoredRun",
    "ToolStats",
    "Waiting",
    "get_store",
]

_memory = MemoryStore()


def get_store(store: Store | str | os.PathLike[str] | None = None) -> Store:
    """The store at a URL, or the process's memory store. Nothing is opened until it is used."""
    if store is None or store == "memory":
        return _memory
    if isinstance(store, Store):
        return store
    raise ConfigError("A store is 'sqlite:///path' or 'postgresql://…'.")
