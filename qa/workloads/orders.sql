-- A database at work: sqlite3 -cmd '.parameter set @rows 1000' :memory: < orders.sql
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, note TEXT, cents INTEGER);

WITH RECURSIVE serial(id) AS (VALUES (1) UNION ALL SELECT id + 1 FROM serial WHERE id < @rows)
INSERT INTO orders
SELECT id, 'customer-' || (id * 48271 % (@rows / 4)), hex(zeroblob(8 + id % 32)), id * 37 % 10000
FROM serial;

CREATE INDEX orders_of_customer ON orders(customer);

SELECT count(*), max(spent), sum(length(notes))
FROM (SELECT sum(cents) AS spent, group_concat(lower(note) || '#' || id) AS notes
      FROM orders GROUP BY customer);
