"""All that SQLite and Postgres do differently, and the tables that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

from handspan.types.errors import StoreError

FORMAT = 1
LOCKED_SECONDS = 10.0

# The entries are the record. Runs and calls are made from them, for lists.
SCHEMA = """
CREATE TABLE handspan_runs (
    id {id} PRIMARY KEY,
    owner {label} NOT NULL,
    run_id {label} NOT NULL,
    conversation {label},
    turn INTEGER,
    parent BIGINT REFERENCES handspan_runs ON DELETE CASCADE,
    agent {label} NOT NULL,
    status {label} NOT NULL,
    started DOUBLE PRECISION NOT NULL,
    updated DOUBLE PRECISION NOT NULL,
    words TEXT NOT NULL,
    key TEXT NOT NULL,
    summary TEXT,
    UNIQUE (run_id, owner)
);
CREATE UNIQUE INDEX handspan_turns ON handspan_runs (conversation, owner, turn)
    WHERE conversation IS NOT NULL;
CREATE INDEX handspan_recent_turns ON handspan_runs (updated) WHERE turn IS NOT NULL;
CREATE INDEX handspan_recent ON handspan_runs (started);
CREATE INDEX handspan_children ON handspan_runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX handspan_by_owner ON handspan_runs (owner, started, run_id);
CREATE INDEX handspan_by_agent ON handspan_runs (agent, started);
CREATE INDEX handspan_by_status ON handspan_runs (status, started);
CREATE TABLE handspan_entries (
    run BIGINT NOT NULL REFERENCES handspan_runs ON DELETE CASCADE,
    sequence INTEGER NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (run, sequence)
);
CREATE TABLE handspan_calls (
    run BIGINT NOT NULL REFERENCES handspan_runs ON DELETE CASCADE,
    call_id {label} NOT NULL,
    tool {label} NOT NULL,
    failed INTEGER NOT NULL,
    seconds DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (run, call_id)
) {clustered};
CREATE INDEX handspan_by_tool ON handspan_calls (tool, failed, seconds);
CREATE TABLE handspan_inbox (
    ticket {label} PRIMARY KEY,
    owner {label} NOT NULL,
    run_id {label} NOT NULL,
    conversation {label},
    posted DOUBLE PRECISION NOT NULL,
    request TEXT NOT NULL
);
CREATE TABLE handspan_format (version INTEGER NOT NULL);
INSERT INTO handspan_format VALUES ({format})
"""


class Connection(ABC):
    """One connection, used by one thread at a time. SQL is written with `?` for each value."""

    TYPES: ClassVar[dict[str, str]]  # for the blanks in SCHEMA
    HAS_TABLES: ClassVar[str]
    KEEP_ROW: ClassVar[str]  # ends a SELECT, so that nobody deletes the row before the commit
    SURVIVES_FORK: ClassVar[bool]  # whether the parent may keep it open meanwhile

    def __init__(self) -> None:
        self.undo: list[Callable[[], None]] = []  # called if the transaction is rolled back

    @abstractmethod
    def run(self, sql: str, *values: object) -> list[Any]:
        """Return the rows, if any. Raise `Conflict` for a broken constraint, else `StoreError`."""

    @abstractmethod
    def insert_run(self, columns: dict[str, object]) -> int:
        """Return the new row's id, which no other run has had or will have."""

    @abstractmethod
    def lock(self, number: int, holder: object) -> bool:
        """Take a lock, unless someone else has it. Only `unlock` or this process's death frees it."""

    @abstractmethod
    def unlock(self, number: int) -> None: ...

    @abstractmethod
    def is_lost(self) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...

    def begin(self) -> None:
        self.run("BEGIN")

    def is_taken(self, number: int) -> bool:
        if free := self.lock(number, object()):
            self.unlock(number)
        return not free

    def disown(self) -> None:  # noqa: B027
        """In a forked child, let go without disturbing the parent."""

    def wiping(self) -> AbstractContextManager[None]:
        """Wraps a transaction that deletes, to wipe what the rows leave on disk."""
        return nullcontext()

    def insert(self, table: str, rows: Sequence[Sequence[object]], conflict: str = "") -> None:
        for start in range(0, len(rows), 100):
            some = rows[start : start + 100]
            blanks = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
            self.run(
                f"INSERT INTO {table} VALUES {blanks} {conflict}", *(each for row in some for each in row)
            )

    def has_tables(self, place: str) -> bool:
        if not self.run(self.HAS_TABLES):
            return False
        for (version,) in self.run("SELECT version FROM handspan_format"):
            if version > FORMAT:
                raise StoreError(
                    f"{place} is in format {version}, which is newer than this handspan's format {FORMAT}. "
                    "Upgrade handspan, or use another store."
                )
        return True

    def make_tables(self, place: str) -> None:
        """Call this while others who would make them are shut out, or will be by `begin`."""
        self.begin()
        if not self.has_tables(place):
            for statement in SCHEMA.format(format=FORMAT, **self.TYPES).split(";"):
                self.run(statement)
        self.run("COMMIT")
