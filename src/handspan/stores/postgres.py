"""A store that many machines can share. A process keeps two connections, however many runs it drives."""

import os
import re
from typing import Any
from urllib.parse import unquote

from handspan.runtime.extras import require
from handspan.runtime.secrets import redact, register_secret
from handspan.stores import connection as shared
from handspan.stores.connection import Connection
from handspan.stores.holds import Conflict
from handspan.stores.sql import SqlStore
from handspan.types.errors import StoreError

# Each end gives up on a machine that has been silent for 11 s. The kernel answers for a stopped process.
_CLIENT = {
    "application_name": "handspan",
    "connect_timeout": "10",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "11000",
}
_SERVER = {
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "2",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "11000",
    "idle_session_timeout": "0",
    "default_transaction_isolation": "read committed",
}
_SETUP_LOCK = int.from_bytes(b"handspan")


class PostgresStore(SqlStore):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        for password in re.findall(r"(?:^postgresql://[^:]*:(?=.*@)|[?&]password=)([^@&]+)", url):
            register_secret(unquote(password))

    def _connect(self) -> Connection:
        return _Postgres(self._url)

    def __repr__(self) -> str:
        return "<Store postgresql>"


class _Postgres(Connection):
    TYPES = {"id": "BIGINT GENERATED ALWAYS AS IDENTITY", "label": 'TEXT COLLATE "C"', "clustered": ""}
    HAS_TABLES = (
        "SELECT 1 FROM pg_tables "
        "WHERE tablename = 'handspan_format' AND schemaname = ANY(current_schemas(false))"
    )
    KEEP_ROW = "FOR KEY SHARE"
    SURVIVES_FORK = True

    def __init__(self, url: str) -> None:
        super().__init__()
        self._psycopg = psycopg = require("psycopg", "postgres")
        given = _parse(psycopg, url)
        self._place = f"The Postgres store {given.get('dbname', '')!r} on {given.get('host', 'this machine')}"
        try:
            self._session = psycopg.connect(autocommit=True, **_CLIENT | given | {"client_encoding": "UTF8"})
        except psycopg.Error as error:
            raise self._failure(error) from None
        self._cursor = self._session.cursor()
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        settings = _SERVER | {"lock_timeout": f"{shared.LOCKED_SECONDS * 1000:.0f}"}
        self.run(
            "SELECT set_config(name, value, false) FROM unnest(?::text[], ?::text[]) AS wanted(name, value) "
            "WHERE current_setting(name, true) IS NOT NULL",
            list(settings),
            list(settings.values()),
        )
        if not self.has_tables(self._place):
            self.run("SELECT pg_advisory_lock(?)", _SETUP_LOCK)
            self.make_tables(self._place)
            self.run("SELECT pg_advisory_unlock(?)", _SETUP_LOCK)
        # Locks belong to the database, in which each schema may hold a store.
        ((self._salt,),) = self.run("SELECT 'handspan_runs'::regclass::oid")

    def run(self, sql: str, *values: object) -> list[Any]:
        try:
            # A list's best plan depends on its values, so only the statements of a run are prepared.
            prepare = False if "ORDER BY started" in sql else None
            cursor = self._cursor.execute(sql.replace("?", "%s"), values, prepare=prepare)
            rows: list[Any] = cursor.fetchall() if cursor.rownumber is not None else []
        except self._psycopg.IntegrityError:
            raise Conflict from None
        except self._psycopg.Error as error:
            raise self._failure(error) from None
        return rows

    def insert_run(self, columns: dict[str, object]) -> int:
        blanks = ", ".join("?" * len(columns))
        sql = f"INSERT INTO handspan_runs ({', '.join(columns)}) VALUES ({blanks}) RETURNING id"
        return int(self.run(sql, *columns.values())[0][0])

    def lock(self, number: int, holder: object) -> bool:
        return bool(self.run("SELECT pg_try_advisory_lock(?::bigint)", number ^ self._salt)[0][0])

    def unlock(self, number: int) -> None:
        self.run("SELECT pg_advisory_unlock(?::bigint)", number ^ self._salt)

    def is_lost(self) -> bool:
        return bool(self._session.closed)

    def close(self) -> None:
        self._session.close()

    def disown(self) -> None:
        """A copy of the socket would keep a dead parent's locks, and a goodbye would end a live one's."""
        if not self.is_lost():
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self._session.fileno())
            self.close()

    def _failure(self, error: Any) -> StoreError:
        cause = error.diag.message_primary or " ".join(str(error).split())  # the details may quote a row
        return StoreError(
            redact(f"{self._place} failed: {cause}. Check the server and the URL, then try again or resume.")
        )


def _parse(psycopg: Any, url: str) -> dict[str, str]:
    """With a bare / or @, a piece of the password is read as the host or database, which errors name."""
    try:
        given: dict[str, str] = psycopg.conninfo.conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        given = {"host": "@"}
    if any("@" in given.get(part, "") for part in ("host", "port", "dbname")):
        raise StoreError(
            "The Postgres URL is not valid. Write postgresql://user:password@host:port/database, "
            "with any @ / ? or % in the password written as %40 %2F %3F or %25."
        )
    return given
