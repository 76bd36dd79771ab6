"""Finds the store and the run that a command names."""

import os

from handspan.cli.options import Target
from handspan.stores import ALL, Store, StoredRun
from handspan.stores.sqlite import SqliteStore
from handspan.sync import wait
from handspan.types.errors import ConfigError, RunNotFound


def existing_store(target: Target) -> Store:
    """For commands that start no run, so that a mistyped --store makes no new database."""
    store = target.load_store()
    if target.store and isinstance(store, SqliteStore) and not os.path.exists(store.path):
        raise ConfigError(
            f"There is no store at {store.path}. Check --store: an absolute path takes 4 slashes."
        )
    return store


def find_run(store: Store, run_id: str, user: str | None) -> StoredRun:
    """The run with this id or this start of one, or for "last" the newest. Anyone's, if `user` is None."""
    if stored := wait(store.run(run_id, user=user)):
        return stored
    owner = ALL if user is None else user
    found = wait(
        store.runs(user=owner, limit=1) if run_id == "last" else store.runs(user=owner, run_id=run_id)
    )
    found = found or [
        info
        for info in wait(store.runs(user=owner, search=run_id, limit=500))
        if info.run_id.startswith(run_id)
    ]
    if len(found) > 1:
        raise ConfigError(f"Several runs match {run_id!r}. Give the whole id, and --user.")
    if found and (stored := wait(store.run(found[0].run_id, user=found[0].user))):
        return stored
    raise RunNotFound(f"There is no run {run_id!r} in {store!r}. Check the id, --user and --store.")
