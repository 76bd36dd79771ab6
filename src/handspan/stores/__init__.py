"""Where runs and conversations are kept."""

import os
import re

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

_FORMS = "A store is 'sqlite:///relative/path', 'sqlite:////absolute/path', 'postgresql://…' or 'memory'."

_memory = MemoryStore()
_by_place: dict[str, Store] = {}


def get_store(store: Store | str | os.PathLike[str] | None = None) -> Store:
    """The store at a URL, or the process's memory store. Nothing is opened until it is used."""
    if store is None:
        return _memory
    if isinstance(store, Store):
        return store
    if isinstance(store, os.PathLike):
        return _sqlite(os.fspath(store))
    if not isinstance(store, str):
        raise ConfigError(f"{_FORMS} This is a {type(store).__name__}.")
    url = store.strip()
    if url.lower() in ("memory", "sqlite:///:memory:"):
        return _memory
    # SQLAlchemy's URLs may name a driver, as in postgresql+psycopg://.
    match = re.fullmatch(r"(?:(sqlite)|postgres(?:ql)?)(?:\+\w+)?://(.*)", url, re.IGNORECASE)
    if match and not match[1]:
        return _postgres(f"postgresql://{match[2]}")
    if match and re.search(r"\?\w+=", match[2]):
        raise ConfigError("A SQLite store takes no options. Remove the ? and what follows it.")
    if match and match[2].startswith("/") and match[2][1:]:
        return _sqlite(match[2][1:])
    raise ConfigError(_FORMS)  # never the text itself, which may hold a password


def _sqlite(path: str) -> Store:
    path = os.path.abspath(os.path.expanduser(path))
    if path not in _by_place:
        from handspan.stores.sqlite import SqliteStore

        _by_place.setdefault(path, SqliteStore(path))
    return _by_place[path]


def _postgres(url: str) -> Store:
    if url not in _by_place:
        from handspan.stores.postgres import PostgresStore

        _by_place.setdefault(url, PostgresStore(url))
    return _by_place[url]
