-- What a shop asks. A name in braces is one that a migration changes.

SELECT s.name, c.name, sum(i.quantity * i.price) FROM orders o JOIN items i ON i.order_id = o.id JOIN stores s ON s.id = o.store
    JOIN products p ON p.id = i.product JOIN categories c ON c.id = p.category GROUP BY 1, 2 ORDER BY 1, 2;

SELECT r.name, count(o.id), count(DISTINCT o.customer) FROM regions r LEFT JOIN stores s ON s.region = r.id LEFT JOIN orders o ON o.store = s.id
    GROUP BY r.name ORDER BY r.name;

SELECT {town}, count(*), count(*) FILTER (WHERE active), min(joined) FROM public.customers GROUP BY 1 ORDER BY 1 DESC;

SELECT id, name, price, rank() OVER (PARTITION BY category ORDER BY price DESC) FROM products ORDER BY id;

SELECT order_id, amount, sum(amount) OVER (ORDER BY id), lag(amount) OVER (PARTITION BY method ORDER BY id) FROM payments ORDER BY id;

SELECT c.id, c.name FROM customers c WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.customer = c.id AND o.status <> 'placed') ORDER BY 1;

SELECT p.id, p.price FROM products p WHERE p.price > (SELECT avg(q.price) FROM products q WHERE q.category = p.category) ORDER BY 1;

WITH totals AS (SELECT order_id, sum(quantity * price) AS due FROM items GROUP BY 1)
SELECT t.order_id, due, due - coalesce(p.amount, 0) FROM totals t LEFT JOIN payments p USING (order_id)
    WHERE p.amount IS DISTINCT FROM due ORDER BY 1;

WITH RECURSIVE chain AS (
    SELECT id, name, 0 AS depth FROM {staff} WHERE manager IS NULL
    UNION ALL SELECT s.id, chain.name || '/' || s.name, depth + 1 FROM {staff} s JOIN chain ON s.manager = chain.id
) SELECT * FROM chain ORDER BY id;

SELECT store, sum(wage), avg(wage), max(wage) - min(wage) FROM {staff} GROUP BY store HAVING count(*) > 1 ORDER BY store;

SELECT date_trunc('month', placed), status, count(*) FROM orders GROUP BY 1, 2 ORDER BY 1, 2;

SELECT s.region, o.store, count(*) FROM orders o JOIN stores s ON s.id = o.store GROUP BY ROLLUP (s.region, o.store) ORDER BY 1, 2;

SELECT DISTINCT ON (customer) customer, id, placed FROM orders ORDER BY customer, placed DESC, id;

SELECT c.id, latest.id, latest.status FROM customers c,
    LATERAL (SELECT id, status FROM orders WHERE customer = c.id ORDER BY placed DESC, id LIMIT 2) latest WHERE c.id <= 20 ORDER BY 1, 2;

SELECT product FROM items EXCEPT SELECT product FROM reviews WHERE stars >= 4 ORDER BY 1;

SELECT customer FROM orders WHERE store IN (1, 2, 3) INTERSECT SELECT customer FROM reviews ORDER BY 1;

SELECT su.name, su.rating::text, count(p.id), sum(st.quantity * p.price) FROM suppliers su LEFT JOIN products p ON p.supplier = su.id
    LEFT JOIN stock st ON st.product = p.id GROUP BY 1, 2 ORDER BY 1;

SELECT store, product, quantity, quantity / 7, quantity % 7 FROM stock WHERE store = 3 AND product BETWEEN 5 AND 30 ORDER BY 2;

SELECT coalesce(a.product, b.product), sold, stars FROM (SELECT product, sum(quantity) AS sold FROM items GROUP BY 1) a
    FULL JOIN (SELECT product, avg(stars) AS stars FROM reviews GROUP BY 1) b ON a.product = b.product ORDER BY 1;

SELECT product, string_agg(remark, ',' ORDER BY id), array_agg(stars ORDER BY id) FROM reviews GROUP BY 1 ORDER BY 1;

SELECT details ->> 'size', count(*), percentile_cont(0.5) WITHIN GROUP (ORDER BY price::float) FROM products GROUP BY 1 ORDER BY 1;

SELECT id, ntile(4) OVER w, first_value(id) OVER w, avg(amount) OVER (w ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM payments
    WINDOW w AS (ORDER BY amount, id) ORDER BY id;

SELECT o.id, (SELECT count(*) FROM items WHERE order_id = o.id), (SELECT name FROM customers WHERE id = o.customer) FROM orders o
    WHERE o.placed >= '2025-03-01' AND o.placed < TIMESTAMPTZ '2025-06-01 00:00:00+02' ORDER BY 1;

SELECT id, name FROM products WHERE name ~ 't[12]\d' AND id NOT IN (SELECT product FROM stock WHERE quantity < 3) ORDER BY id;

SELECT CASE WHEN price < 50 THEN 'low' WHEN price < 120 THEN 'middle' ELSE 'high' END AS band, sum(quantity), 100 * count(*) / sum(count(*)) OVER (), sum(quantity) / 7
    FROM items GROUP BY 1 ORDER BY 1;

SELECT {channel}, count(*), max(placed) - min(placed) FROM orders GROUP BY 1 ORDER BY 1;

SELECT a.product, b.product, count(*) FROM items a JOIN items b ON a.order_id = b.order_id AND a.product < b.product
    GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 15;

SELECT * FROM (
    SELECT o.store, c.name, sum(p.amount) AS spent, row_number() OVER (PARTITION BY o.store ORDER BY sum(p.amount) DESC, c.name) AS place
    FROM payments p JOIN orders o ON o.id = p.order_id JOIN customers c ON c.id = o.customer GROUP BY 1, 2
) ranked WHERE place <= 2 ORDER BY store, place;

SELECT s.name, s.opened, extract(year FROM s.opened) / 8, (SELECT {fax} FROM suppliers WHERE id = s.id) FROM stores s
    WHERE s.id = ANY (SELECT store FROM stock GROUP BY 1 HAVING sum(quantity) > ALL (SELECT 20 * quantity FROM stock)) OR s.id < 5 ORDER BY 1;

SELECT parent.name, child.name, count(public.products.id) FROM categories child LEFT JOIN categories parent ON parent.id = child.parent
    LEFT JOIN public.products ON public.products.category = child.id AND price > 20 GROUP BY 1, 2 ORDER BY 1 NULLS FIRST, 2;
