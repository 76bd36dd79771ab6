PRAGMA foreign_keys = ON;

CREATE TABLE IF NOT EXISTS users (
    name TEXT PRIMARY KEY,
    role TEXT NOT NULL CHECK (role IN ('customer', 'manager')),
    salt BLOB NOT NULL DEFAULT x'',
    hash BLOB NOT NULL DEFAULT x''
);

CREATE TABLE IF NOT EXISTS sessions (
    id TEXT PRIMARY KEY,
    user TEXT NOT NULL REFERENCES users,
    ends REAL NOT NULL
);

-- AUTOINCREMENT, so that a new ticket never inherits the id, and with it the chat, of a deleted one.
CREATE TABLE IF NOT EXISTS tickets (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    customer TEXT NOT NULL REFERENCES users,
    subject TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'open',
    priority TEXT NOT NULL DEFAULT 'normal',
    department TEXT NOT NULL DEFAULT 'general',
    sentiment TEXT NOT NULL DEFAULT 'unknown',
    tags TEXT NOT NULL DEFAULT '' -- separated by spaces
);
CREATE INDEX IF NOT EXISTS tickets_by_customer ON tickets (customer);

CREATE TABLE IF NOT EXISTS messages (
    id INTEGER PRIMARY KEY,
    ticket INTEGER NOT NULL REFERENCES tickets,
    role TEXT NOT NULL CHECK (role IN ('customer', 'support')),
    body TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS messages_by_ticket ON messages (ticket);

CREATE TABLE IF NOT EXISTS orders (
    id TEXT PRIMARY KEY COLLATE NOCASE,
    customer TEXT NOT NULL REFERENCES users,
    item TEXT NOT NULL,
    status TEXT NOT NULL,
    paid INTEGER NOT NULL
);

CREATE TABLE IF NOT EXISTS refunds (
    key TEXT PRIMARY KEY,
    order_id TEXT NOT NULL REFERENCES orders,
    cents INTEGER NOT NULL CHECK (cents > 0)
);
CREATE INDEX IF NOT EXISTS refunds_by_order ON refunds (order_id);

-- A customer sees their own tickets, and a manager sees all.
CREATE VIEW IF NOT EXISTS visible_tickets AS
SELECT users.name AS viewer, tickets.*
FROM users JOIN tickets ON tickets.customer = users.name OR users.role = 'manager';

CREATE VIEW IF NOT EXISTS balances AS
SELECT *, (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id) AS refunded FROM orders;
