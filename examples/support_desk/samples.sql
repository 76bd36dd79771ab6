-- Made-up people, tickets and orders.
BEGIN;

INSERT INTO users (name, role) VALUES ('ann', 'customer'), ('bob', 'customer'), ('mia', 'manager');

INSERT INTO tickets VALUES
    (1, 'ann', 'Kettle arrived broken', 'open', 'high', 'returns', 'negative', 'damaged refund'),
    (2, 'bob', 'Charged twice for headphones', 'open', 'urgent', 'billing', 'negative', 'payment'),
    (3, 'ann', 'Invoice for the toaster', 'closed', 'low', 'billing', 'positive', 'invoice');

INSERT INTO messages (ticket, role, body) VALUES
    (1, 'customer', 'The kettle from order A17 came with a cracked lid.'),
    (1, 'support', 'We are sorry about that. Was the box damaged too?'),
    (1, 'customer', 'Yes, one corner was crushed.'),
    (1, 'support', 'Thank you. Would you like a replacement or a refund?'),
    (2, 'customer', 'My card ending in 4417 was charged twice for order B42.'),
    (2, 'support', 'We are checking with the bank.'),
    (3, 'customer', 'Could you send the invoice for order A09?'),
    (3, 'support', 'We have sent it by email.');

INSERT INTO orders VALUES
    ('A09', 'ann', 'Toaster', 'delivered', 2900),
    ('A17', 'ann', 'Kettle', 'delivered', 4000),
    ('B42', 'bob', 'Headphones', 'shipped', 12900);

COMMIT;
