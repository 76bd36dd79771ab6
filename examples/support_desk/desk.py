"""The desk's database. It knows nothing of models or of the web."""

import hashlib
import hmac
import secrets
import sqlite3
import threading
import time
from pathlib import Path

HERE = Path(__file__).parent
SESSION_SECONDS = 8 * 3600

Row = dict


class Desk:
    """Safe to share between threads. Each change is one statement, so each is atomic."""

    def __init__(self, path: str | Path = ":memory:") -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
        self._db.row_factory = sqlite3.Row
        self._db.executescript((HERE / "schema.sql").read_text("utf-8"))

    def add_samples(self, password: str | None = None) -> None:
        """Add the customers ann and bob and the manager mia. With no password, nobody can sign in."""
        self._db.executescript((HERE / "samples.sql").read_text("utf-8"))
        for name in ("ann", "bob", "mia") if password else ():
            self.set_password(name, password)

    def close(self) -> None:
        self._db.close()

    def _all(self, sql: str, *values: object) -> list[Row]:
        with self._lock:
            return [dict(row) for row in self._db.execute(sql, values)]

    def _one(self, sql: str, *values: object) -> Row | None:
        return next(iter(self._all(sql, *values)), None)

    # People

    def has_users(self) -> bool:
        return bool(self._one("SELECT 1 FROM users LIMIT 1"))

    def is_manager(self, name: str | None) -> bool:
        return bool(self._one("SELECT 1 FROM users WHERE name = ? AND role = 'manager'", name))

    def set_password(self, name: str, password: str) -> None:
        salt = secrets.token_bytes(16)
        self._all("UPDATE users SET salt = ?, hash = ? WHERE name = ?", salt, _hash(password, salt), name)

    def sign_in(self, name: str, password: str) -> str | None:
        """Return a new session's id. An unknown name takes as long as a wrong password."""
        user = self._one("SELECT salt, hash FROM users WHERE name = ?", name) or {"salt": b"", "hash": b""}
        if not hmac.compare_digest(_hash(password, user["salt"]), user["hash"]):
            return None
        session = secrets.token_urlsafe(32)
        self._all("DELETE FROM sessions WHERE ends < ?", time.time())
        self._all("INSERT INTO sessions VALUES (?, ?, ?)", session, name, time.time() + SESSION_SECONDS)
        return session

    def sign_out(self, session: str | None) -> None:
        self._all("DELETE FROM sessions WHERE id = ?", session)

    def user_of(self, session: str | None) -> str | None:
        row = self._one("SELECT user FROM sessions WHERE id = ? AND ends > ?", session, time.time())
        return row and row["user"]

    # Tickets. The view `visible_tickets` is the one rule of who sees what.

    def tickets(self, user: str | None) -> list[Row]:
        return self._all("SELECT * FROM visible_tickets WHERE viewer = ? ORDER BY id DESC", user)

    def ticket(self, user: str | None, ticket_id: int | None) -> Row | None:
        """None for no user, for a missing ticket and for someone else's alike."""
        return self._one("SELECT * FROM visible_tickets WHERE viewer = ? AND id = ?", user, ticket_id)

    def open_ticket(self, customer: str, subject: str) -> int:
        sql = "INSERT INTO tickets (customer, subject) VALUES (?, ?) RETURNING id"
        return self._one(sql, customer, subject)["id"]

    def messages(self, ticket_id: int, count: int = -1) -> list[Row]:
        """The latest `count`, or all, oldest first."""
        sql = "SELECT role, body FROM messages WHERE ticket = ? ORDER BY id DESC LIMIT ?"
        return self._all(sql, ticket_id, count)[::-1]

    def add_message(self, ticket_id: int, role: str, body: str) -> None:
        self._all("INSERT INTO messages (ticket, role, body) VALUES (?, ?, ?)", ticket_id, role, body)

    def search(self, customer: str, query: str, other_than: int) -> list[Row]:
        """The customer's five tickets that have the most of the query's words."""
        words = set(query.casefold().split())
        tickets = self._all(
            """SELECT t.id, subject, status, subject || ' ' || coalesce(group_concat(body, ' '), '') AS text
               FROM tickets t LEFT JOIN messages m ON m.ticket = t.id
               WHERE customer = ? AND t.id != ? GROUP BY t.id ORDER BY t.id DESC""",
            customer,
            other_than,
        )
        scored = []
        for ticket in tickets:
            text = ticket.pop("text").casefold()
            if score := sum(word in text for word in words):
                scored.append((score, ticket))
        return [ticket for _, ticket in sorted(scored, key=lambda pair: -pair[0])[:5]]

    # Orders. Money is in cents.

    def order(self, customer: str, order_id: str) -> Row | None:
        return self._one("SELECT * FROM balances WHERE customer = ? AND id = ?", customer, order_id.strip())

    def refund(self, customer: str, order_id: str, cents: int, key: str) -> bool:
        """Check and pay in one statement, so that two refunds at once cannot exceed what was paid."""
        sql = """INSERT INTO refunds (key, order_id, cents)
                 SELECT ?, id, ? FROM balances WHERE customer = ? AND id = ? AND paid - refunded >= ?
                 RETURNING key"""
        return bool(self._one(sql, key, cents, customer, order_id.strip(), cents))


def _hash(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=5)
