CREATE TABLE regions (id int PRIMARY KEY, name text);
CREATE TABLE stores (id int PRIMARY KEY, region int, name text, opened date);
CREATE TABLE staff (id int PRIMARY KEY, store int, manager int, name text, wage numeric(8,2));
CREATE TABLE categories (id int PRIMARY KEY, parent int, name text);
CREATE TABLE suppliers (id int PRIMARY KEY, name text, rating text, fax text);
CREATE TABLE products (id int PRIMARY KEY, category int, supplier int, name text, price numeric(8,2), details jsonb);
CREATE TABLE stock (store int, product int, quantity int, PRIMARY KEY (store, product));
CREATE TABLE customers (id int PRIMARY KEY, name text, town text, joined timestamptz, active boolean);
CREATE TABLE orders (id serial PRIMARY KEY, customer int, store int, status text, placed timestamptz);
CREATE TABLE items (order_id int, line int, product int, quantity int, price numeric(8,2), PRIMARY KEY (order_id, line));
CREATE TABLE payments (id serial PRIMARY KEY, order_id int, amount numeric(12,2), method text);
CREATE TABLE reviews (id serial PRIMARY KEY, product int, customer int, stars int, remark text);

CREATE FUNCTION pick(most int) RETURNS int LANGUAGE sql AS 'SELECT 1 + floor(random() * most)::int';

INSERT INTO regions SELECT n, 'region' || n FROM generate_series(1, 4) n;
INSERT INTO stores SELECT n, pick(3), 'store' || n, date '2020-01-01' + pick(900) FROM generate_series(1, 7) n;
INSERT INTO staff SELECT n, pick(7), nullif(n / 3, 0), 'clerk' || n, 2000 + pick(90000) * 0.01 FROM generate_series(1, 25) n;
INSERT INTO categories SELECT n, nullif(n / 3, 0), 'category' || n FROM generate_series(1, 9) n;
INSERT INTO suppliers SELECT n, 'supplier' || n, 'grade' || pick(3), 'fax' || n FROM generate_series(1, 6) n;
INSERT INTO products SELECT n, pick(9), pick(6), 'product' || n, pick(20000) * 0.01, jsonb_build_object('size', 'size' || pick(3))
    FROM generate_series(1, 40) n;
INSERT INTO stock SELECT s, p, pick(60) FROM generate_series(1, 7) s, generate_series(1, 40) p;
INSERT INTO customers SELECT n, 'customer' || n, nullif('town' || pick(6), 'town6'), timestamptz '2024-01-01Z' + pick(9000) * interval '1h', true
    FROM generate_series(1, 60) n;

-- sell is one sale, over four tables.
CREATE PROCEDURE sell() LANGUAGE plpgsql AS $$
DECLARE
    shop int := pick(7);
    sale int;
BEGIN
    INSERT INTO orders (customer, store, status, placed)
        VALUES (pick(60), shop, 'placed', timestamptz '2025-01-01Z' + pick(300000) * interval '1 min') RETURNING id INTO sale;
    INSERT INTO items SELECT sale, row_number() OVER (), id, pick(4), price FROM (SELECT id, price FROM products ORDER BY random() LIMIT pick(4)) p;
    UPDATE stock SET quantity = stock.quantity - i.quantity FROM items i WHERE i.order_id = sale AND stock.product = i.product AND store = shop;
    INSERT INTO payments (order_id, amount, method)
        SELECT sale, sum(quantity * price), 'method' || pick(3) FROM items WHERE order_id = sale HAVING random() < 0.8;
END $$;
