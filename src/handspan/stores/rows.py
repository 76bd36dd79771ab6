"""A run as rows: how its entries and ids become columns, and back."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from handspan.core.prices import Spending
from handspan.core.state import describe
from handspan.stores.connection import Connection
from handspan.stores.holds import Conflict, status_of
from handspan.tools.values import well_formed
from handspan.types.entries import CallFinished, Ended, Entry, Replied, Spent, Started
from handspan.types.errors import StoreError
from handspan.types.messages import Data
from handspan.types.model import Usage
from handspan.types.store import RunInfo, RunKey

T = TypeVar("T")
_TURNS = "conversation = ? AND owner = ? AND turn"


class Summary(Data, frozen=True):
    """A run's line in a list. It is priced when it is read, so that no run waits for the price list."""

    info: RunInfo
    requests: list[tuple[str, Usage]]

    @classmethod
    def of(cls, key: RunKey, entries: Sequence[Entry]) -> "Summary":
        requests, unpriced = [], []
        for entry in entries:
            if isinstance(entry, Spent):
                requests.append((entry.model, entry.usage))
                entry = replace(entry, model="")
            elif isinstance(entry, Replied):
                requests.append((entry.reply.model, entry.reply.usage))
                entry = replace(entry, reply=replace(entry.reply, model=""))
            unpriced.append(entry)
        return cls(describe(key, unpriced), requests)

    def priced(self) -> RunInfo:
        spending = Spending()
        for model, usage in self.requests:
            spending.add(model, usage)
        return replace(self.info, usage=spending.total())


ENTRY: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)
KEY = msgspec.json.Decoder(RunKey)
SUMMARY = msgspec.json.Decoder(Summary)


def encode(value: object) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # half a surrogate pair
        return well_formed(json.dumps(msgspec.to_builtins(value), ensure_ascii=False))


def decode(decoder: msgspec.json.Decoder[T], text: str) -> T:
    try:
        return decoder.decode(text)
    except msgspec.DecodeError as error:
        raise StoreError(f"A stored run is damaged ({error}). Delete it, or restore a backup.") from None


def label(name: str | None) -> str:
    """An id as it is indexed: itself, or a hash of one that is long or odd. No two ids share a label."""
    if name is None:
        return ""
    if 0 < len(name) <= 200 and name.isprintable() and name[0] != "#":
        return name
    return "#" + hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()


def plain(text: str) -> str:
    """Text as Postgres can hold it outside JSON."""
    return well_formed(text).replace("\0", "\ufffd")


def load_entries(connection: Connection, id: int) -> list[Entry]:
    rows = connection.run("SELECT entry FROM handspan_entries WHERE run = ? ORDER BY sequence", id)
    return [decode(ENTRY, text) for (text,) in rows]


@dataclass(slots=True)
class Row:
    """A run, and how much of it the database has."""

    key: RunKey
    id: int = 0  # until it is stored
    entries: list[Entry] = field(default_factory=list)
    written: int = 0
    turn: int | None = None

    def save(self, connection: Connection, count: int) -> None:
        """Write the first `count` entries. The keys refuse a run that was deleted, or has moved on."""
        start = self.written
        connection.undo.append(partial(self._rewind, self.id, start))
        if not start:
            self.id = connection.insert_run(self._identity(connection) | self._progress(count))
        elif any(isinstance(self.entries[last - 1], Ended) for last in (start, count)):
            connection.run(
                "UPDATE handspan_runs SET status = ?, updated = ?, summary = ? WHERE id = ?",
                *self._progress(count).values(),
                self.id,
            )
        added = self.entries[start:count]
        connection.insert(
            "handspan_entries",
            [(self.id, number, encode(entry)) for number, entry in enumerate(added, start)],
        )
        calls = {entry.call.id: entry.call for entry in added if isinstance(entry, CallFinished)}
        connection.insert(
            "handspan_calls",
            [
                (self.id, label(id), plain(call.name[:200]), int(call.status != "ok"), call.seconds)
                for id, call in calls.items()
            ],
            "ON CONFLICT (run, call_id) DO UPDATE SET failed = excluded.failed, seconds = excluded.seconds",
        )
        self.written = count

    def _rewind(self, id: int, written: int) -> None:
        self.id, self.written = id, written

    def _identity(self, connection: Connection) -> dict[str, Any]:
        key, started, parent = self.key, self.entries[0], None
        assert isinstance(started, Started)
        if key.parent is not None:
            if not (found := find(connection, key.user, key.parent)):
                raise Conflict
            parent = found.id
        return {
            "owner": label(key.user),
            "run_id": label(key.run_id),
            "conversation": key.conversation and label(key.conversation),
            "turn": self.turn,
            "parent": parent,
            "agent": label(started.agent),
            "started": started.at,
            "words": plain(f"{started.prompt.content[:500]}\n{key.run_id}".casefold()),
            "key": encode(key),
        }

    def _progress(self, count: int) -> dict[str, Any]:
        entries = self.entries[:count]
        status = status_of(entries)
        summary = None if status == "running" else encode(Summary.of(self.key, entries))
        return {"status": status, "updated": entries[-1].at, "summary": summary}


def find(connection: Connection, user: str | None, run_id: str) -> Row | None:
    """The stored run, without its entries."""
    rows = connection.run(
        "SELECT key, id FROM handspan_runs WHERE run_id = ? AND owner = ?", label(run_id), label(user)
    )
    return Row(decode(KEY, rows[0][0]), rows[0][1]) if rows else None


def load_turns(connection: Connection, key: RunKey, memo: dict[Any, Any]) -> list[Row]:
    """The runs of this run's conversation, in order. They are shared with `memo`, so change only copies.

    Whatever is added to a run that has ended changes its `updated`. While that stands, it is not read again.
    """
    names = (label(key.conversation), label(key.user))
    turns: list[Row]
    stamps, turns = memo.pop(load_turns, ([], []))
    if turns:
        sql = f"SELECT id, updated FROM handspan_runs WHERE {_TURNS} <= ? ORDER BY turn"
        if connection.run(sql, *names, turns[-1].turn) != stamps:
            stamps, turns = [], []
    ended = len(turns)
    for id, turn, updated, stored_key, entry in connection.run(
        "SELECT id, turn, updated, CASE WHEN sequence = 0 THEN key END, entry "
        f"FROM handspan_runs JOIN handspan_entries ON run = id WHERE {_TURNS} > ? ORDER BY turn, sequence",
        *names,
        turns[-1].turn if turns else 0,
    ):
        if stored_key:
            turns.append(Row(decode(KEY, stored_key), id, turn=turn))
            stamps.append((id, updated))
        turns[-1].entries.append(decode(ENTRY, entry))
        turns[-1].written += 1
    while ended < len(turns) - 1 and status_of(turns[ended].entries) != "running":  # the last may go on
        ended += 1
    memo[load_turns] = stamps[:ended], turns[:ended]
    return turns
