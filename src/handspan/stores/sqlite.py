"""A store in one file, which the processes of one machine can share."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from handspan.stores import connection as shared
from handspan.stores.connection import Connection
from handspan.stores.filelocks import identity, lock_file
from handspan.stores.holds import Conflict
from handspan.stores.sql import SqlStore
from handspan.types.errors import StoreError

_ADVICE = {
    sqlite3.SQLITE_BUSY: "Another program keeps it locked. Let that finish, then try again.",
    sqlite3.SQLITE_FULL: "Free some disk space, then resume the run.",
    sqlite3.SQLITE_IOERR: "The disk may be full or failing. Check it, then resume the run.",
    sqlite3.SQLITE_NOTADB: "Name another file.",
    sqlite3.SQLITE_CORRUPT: "Restore it from a backup.",
}
_CHECK_PATH = "Check the path, and that you may write to the file and its folder."

WIPE_SECONDS = 600.0

_WIPING = 0  # the lock that a delete holds
_creating = threading.Lock()


class SqliteStore(SqlStore):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path

    def _connect(self) -> Connection:
        return _Sqlite(self.path)

    def __repr__(self) -> str:
        return f"<Store sqlite:///{self.path}>"


class _Sqlite(Connection):
    TYPES = {"id": "INTEGER", "label": "TEXT", "clustered": "WITHOUT ROWID"}
    HAS_TABLES = "SELECT 1 FROM sqlite_master WHERE name = 'handspan_format'"
    KEEP_ROW = ""
    SURVIVES_FORK = False  # the child's copy of SQLite would believe that it holds the parent's locks

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        self._wiping = False
        self._place = f"The SQLite store {path}"
        try:
            real = os.path.realpath(path)
            _create_privately(real)
            self._identity = identity(real)
            self._database = sqlite3.connect(
                real, timeout=shared.LOCKED_SECONDS, isolation_level=None, check_same_thread=False
            )
        except (OSError, ValueError, sqlite3.Error) as error:
            raise self._failure(error) from None
        try:
            self._prepare(real)
        except BaseException:
            self.close()
            raise

    def _prepare(self, real: str) -> None:
        ready = self.has_tables(self._place)
        # SQLite does not wait for this change when another process is making it too.
        self._insist("PRAGMA journal_mode = WAL", shared.LOCKED_SECONDS, lambda: True)
        for setting in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
            self.run(f"PRAGMA {setting}")
        try:
            self._locks = lock_file(f"{real}-locks", os.stat(real).st_mode & 0o666)
        except OSError as error:
            raise self._failure(error) from None
        if not ready:
            self.make_tables(self._place)

    def _insist(self, sql: str, seconds: float, is_worth_it: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                self._database.execute(sql).fetchall()
                return
            except sqlite3.Error as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline or not is_worth_it():
                    raise self._failure(error) from None
                time.sleep(0.01)

    def run(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._database.execute(sql, values).fetchall()
        except sqlite3.IntegrityError:
            raise Conflict from None
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def begin(self) -> None:
        """Deleting from a big file takes longer than other writers wait, so they wait on for that."""
        self._insist("BEGIN IMMEDIATE", WIPE_SECONDS, lambda: not self._wiping and self.is_taken(_WIPING))

    def insert_run(self, columns: dict[str, object]) -> int:
        # Left to itself, SQLite would give a deleted run's id to the next. The clock moves on.
        ((last,),) = self.run("SELECT coalesce(max(id), 0) FROM handspan_runs")
        id: int = max(last + 1, time.time_ns() // 1000)
        self.insert(f"handspan_runs (id, {', '.join(columns)})", [(id, *columns.values())])
        return id

    def lock(self, number: int, holder: object) -> bool:
        try:
            return self._locks.lock(number, holder)
        except OSError as error:
            raise self._failure(error) from None

    def unlock(self, number: int) -> None:
        self._locks.unlock(number)

    @contextlib.contextmanager
    def wiping(self) -> Iterator[None]:
        deadline = time.monotonic() + WIPE_SECONDS
        while not self.lock(_WIPING, self):
            if time.monotonic() > deadline:
                raise StoreError(f"{self._place} is busy with another delete. Try again later.")
            time.sleep(0.02)
        self._wiping = True
        try:
            yield
            self.run("VACUUM")  # secure_delete misses the copies left when rows move between pages
            ((busy, *_),) = self.run("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._wiping = False
            self.unlock(_WIPING)
        if busy:
            raise StoreError(
                f"The runs are deleted, but another program is reading {self._path}, so their bytes are "
                "still on disk. Delete again once it has finished."
            )

    def is_lost(self) -> bool:
        """SQLite would go on writing to a file that has been removed."""
        try:
            return identity(self._path) != self._identity
        except OSError:
            return True

    def close(self) -> None:
        self._database.close()

    def _failure(self, error: Exception) -> StoreError:
        return StoreError(f"{self._place} failed: {error}. {_ADVICE.get(_code(error), _CHECK_PATH)}")


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _create_privately(path: str) -> None:
    """SQLite gives its log files the permissions of the database."""
    _make_folder(os.path.dirname(path))
    # Closing the file would free the locks of a connection that another thread opened meanwhile.
    with _creating, contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def _make_folder(path: str) -> None:
    if not os.path.exists(path):
        _make_folder(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)
