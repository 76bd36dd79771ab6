"""The store on SQLite and on Postgres alike."""

import os
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from itertools import takewhile
from typing import Any

import msgspec

from handspan.core.state import describe
from handspan.stores import memos
from handspan.stores.connection import Connection
from handspan.stores.holds import is_turn, one_owner
from handspan.stores.journal import SqlJournal, lock_number
from handspan.stores.lane import Lane
from handspan.stores.rows import (
    KEY,
    SUMMARY,
    Summary,
    decode,
    encode,
    find,
    label,
    load_entries,
    load_turns,
    plain,
)
from handspan.types.entries import Entry
from handspan.types.store import (
    ALL,
    All,
    ConversationInfo,
    Journal,
    RunInfo,
    RunKey,
    RunQuery,
    Store,
    StoredRun,
    ToolStats,
    Waiting,
)

Where = list[tuple[Any, ...]]  # each a condition and its values

_DELETE_AT_ONCE = 500
_SAME_CONVERSATION = (
    "SELECT 1 FROM handspan_runs other "
    "WHERE other.conversation = runs.conversation AND other.owner = runs.owner AND other.turn"
)


class SqlStore(Store):
    def __init__(self) -> None:
        self._journals = Lane(self._connect)
        self._queries = Lane(self._connect)  # apart, so that a slow search holds up no run

    @abstractmethod
    def _connect(self) -> Connection: ...

    async def open(self, key: RunKey, *, fresh: bool = False) -> Journal:
        journal = SqlJournal(self._journals, key)
        await journal.open(fresh)
        return journal

    async def run(self, run_id: str, *, user: str | None = None) -> StoredRun | None:
        def read(connection: Connection) -> StoredRun | None:
            row = find(connection, user, run_id)
            entries = tuple(load_entries(connection, row.id)) if row else ()
            return StoredRun(describe(row.key, entries), entries) if row and entries else None

        return await self._queries.submit(read)

    async def _runs_for(self, query: RunQuery) -> list[RunInfo]:
        run_id, conversation = query.get("run_id"), query.get("conversation")
        parent, prefix = query.get("parent"), query.get("id_prefix")
        indexed = parent is None and not prefix
        where = _matching(
            query["user"], run_id, conversation, query.get("status"), query.get("agent"), indexed
        )
        if parent is not None:
            where.append(("parent IN (SELECT id FROM handspan_runs WHERE run_id = ?)", label(parent)))
        else:
            where.append(("parent IS NULL",))
        if prefix:
            where.append(("run_id >= ? AND run_id < ?", label(prefix), label(prefix) + "\U0010ffff"))
        if search := query.get("search"):
            pattern = re.sub(r"[%_!]", r"!\g<0>", plain(search[:2000].casefold()))
            where.append(("words LIKE ? ESCAPE '!'", f"%{pattern}%"))
        if after := query.get("after"):
            place = (after.started, label(after.run_id), label(after.user))
            where.append(("started <= ? AND (started, run_id, owner) < (?, ?, ?)", after.started, *place))
        few = bool(conversation or run_id or prefix)
        return await self._queries.submit(
            lambda connection: [each.priced() for each in _summaries(connection, where, query["limit"], few)]
        )

    async def pending(self, *, user: str | All | None = ALL) -> list[Waiting]:
        where = [*_matching(user, status="paused"), ("parent IS NULL",)]
        return [
            waiting
            for summary in await self._queries.submit(partial(_summaries, where=where, limit=2**62))
            for waiting in summary.info.waiting()
        ]

    async def conversations(
        self, *, user: str | All | None = ALL, after: ConversationInfo | None = None, limit: int = 50
    ) -> list[ConversationInfo]:
        where = [*_matching(user), (f"turn IS NOT NULL AND NOT EXISTS ({_SAME_CONVERSATION} > runs.turn)",)]
        if after:
            place = (after.updated, label(after.conversation), label(after.user))
            where.append(
                ("updated <= ? AND (updated, conversation, owner) < (?, ?, ?)", after.updated, *place)
            )

        def read(connection: Connection) -> list[ConversationInfo]:
            columns = f"key, ({_SAME_CONVERSATION.replace('1', 'count(*)')} > 0), updated"
            order = "ORDER BY updated DESC, conversation DESC, owner DESC LIMIT ?"
            return [
                ConversationInfo(key.conversation or "", key.user, runs, updated)
                for text, runs, updated in _select(connection, columns, where, order, max(limit, 0))
                for key in [decode(KEY, text)]
            ]

        return await self._queries.submit(read)

    async def tool_stats(self, *, user: str | All | None = ALL) -> list[ToolStats]:
        values = [] if isinstance(user, All) else [label(user)]
        owned = "JOIN handspan_runs ON id = run WHERE owner = ?" if values else ""
        sql = (
            "SELECT tool, count(*), sum(failed), avg(seconds), max(seconds) "
            f"FROM handspan_calls {owned} GROUP BY tool ORDER BY tool"
        )
        return [ToolStats(*row) for row in await self._query(sql, *values)]

    async def delete(
        self, *, user: str | None, conversation: str | None = None, run_id: str | None = None
    ) -> int:
        where = _matching(one_owner(user), run_id, conversation)
        return await self._remove(
            lambda connection: [id for (id,) in _select(connection, "id", where)], where, user
        )

    async def prune(self, older_than: timedelta) -> int:
        cutoff = time.time() - older_than.total_seconds()
        fresh_turn = f"{_SAME_CONVERSATION} > 0 AND (other.updated >= ? OR other.status = 'paused')"
        where: Where = [
            ("parent IS NULL AND updated < ? AND status <> 'paused'", cutoff),
            (f"NOT EXISTS ({fresh_turn})", cutoff),
        ]

        def choose(connection: Connection) -> list[int]:
            stale = _select(connection, "id, owner, conversation, status, key", where)
            live = {
                (owner, conversation or id)
                for id, owner, conversation, status, key in stale
                if status == "running" and _is_driven(connection, decode(KEY, key))
            }
            return [id for id, owner, conversation, *_ in stale if (owner, conversation or id) not in live]

        return await self._remove(choose, [("posted < ?", cutoff)], ALL)

    async def _remove(
        self, choose: Callable[[Connection], list[int]], requests: Where, user: str | All | None
    ) -> int:
        def remove(connection: Connection) -> int:
            conditions, values = _joined(requests)
            with connection.wiping():
                connection.begin()
                connection.run(f"DELETE FROM handspan_inbox WHERE {conditions}", *values)
                removed = _delete(connection, choose(connection))
                removed += _delete(connection, choose(connection))  # a turn that Postgres let in meanwhile
                connection.run("COMMIT")
            return removed

        return await self._queries.submit(remove, then=partial(memos.forget, user))

    async def export(self, user: str | None) -> dict[str, Any]:
        rows = await self._query("SELECT request FROM handspan_inbox WHERE owner = ?", label(one_owner(user)))
        queued = [msgspec.json.decode(request) for (request,) in rows]
        return await super().export(user) | ({"queued": queued} if queued else {})

    async def earlier(self, key: RunKey) -> list[Entry]:
        turns = await self._queries.submit(partial(load_turns, key=key, memo={})) if is_turn(key) else []
        return [entry for row in takewhile(lambda row: row.key != key, turns) for entry in row.entries]

    async def post(self, key: RunKey, request: object) -> str:
        """Leave a request for a worker, under a ticket that says nothing of it."""
        ticket = os.urandom(16).hex()
        names = (label(key.user), label(key.run_id), key.conversation and label(key.conversation))
        sql = "INSERT INTO handspan_inbox VALUES (?, ?, ?, ?, ?, ?)"
        await self._query(sql, ticket, *names, time.time(), encode(request))
        return ticket

    async def posted(self, ticket: str) -> str | None:
        rows = await self._query("SELECT request FROM handspan_inbox WHERE ticket = ?", ticket)
        return rows[0][0] if rows else None

    async def discard(self, ticket: str) -> None:
        await self._query("DELETE FROM handspan_inbox WHERE ticket = ?", ticket)

    async def _query(self, sql: str, *values: object) -> list[Any]:
        return await self._queries.submit(lambda connection: connection.run(sql, *values))

    def close(self) -> None:
        self._queries.close()
        self._journals.close()


def _matching(
    user: str | All | None,
    run_id: str | None = None,
    conversation: str | None = None,
    status: str | None = None,
    agent: str | None = None,
    indexed: bool = True,
) -> Where:
    """Only the narrowest filter may use its index, since SQLite has no statistics to choose by."""
    wanted = {"run_id": run_id, "conversation": conversation, "status": status, "owner": user, "agent": agent}
    if status == "completed":
        wanted["status"] = wanted.pop("status")  # most runs are
    where: Where = []
    for column, value in wanted.items():
        if not isinstance(value, All) and (value is not None or column == "owner"):
            narrow = indexed and (not where or (column == "owner" and bool(run_id or conversation)))
            where.append((f"{column} = ?" if narrow else f"{column} || '' = ?", label(value)))
    return where


def _joined(where: Where) -> tuple[str, list[object]]:
    return " AND ".join(each[0] for each in where), [value for each in where for value in each[1:]]


def _select(connection: Connection, columns: str, where: Where, rest: str = "", *more: object) -> list[Any]:
    conditions, values = _joined(where)
    return connection.run(
        f"SELECT {columns} FROM handspan_runs runs WHERE {conditions} {rest}", *values, *more
    )


def _summaries(connection: Connection, where: Where, limit: int, few: bool = False) -> list[Summary]:
    # When `few` rows match, sorting them beats walking an index that is in order.
    order = f"ORDER BY {'started + 0' if few else 'started'} DESC, run_id DESC, owner DESC LIMIT ?"
    found = []
    for id, key, summary in _select(connection, "id, key, summary", where, order, max(limit, 0)):
        if summary:
            found.append(decode(SUMMARY, summary))
        elif entries := load_entries(connection, id):
            found.append(Summary.of(decode(KEY, key), entries))
    return found


def _is_driven(connection: Connection, key: RunKey) -> bool:
    return connection.is_taken(lock_number(("run", key.user, key.run_id)))


def _delete(connection: Connection, ids: Sequence[int]) -> int:
    """Delete runs and all under them, and count them."""
    gone: set[int] = set()
    for start in range(0, len(ids), _DELETE_AT_ONCE):
        some = ids[start : start + _DELETE_AT_ONCE]
        chosen = f"FROM handspan_runs WHERE id IN ({', '.join('?' * len(some))})"
        family = connection.run(
            f"WITH RECURSIVE family(id) AS (SELECT id {chosen} "
            "UNION SELECT runs.id FROM handspan_runs runs JOIN family ON runs.parent = family.id) "
            "SELECT id FROM family",
            *some,
        )
        gone.update(id for (id,) in family)
        connection.run(f"DELETE {chosen}", *some)
    return len(gone)
