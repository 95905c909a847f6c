-- PostgreSQL and MySQL both run this.
CREATE TABLE customers (id int PRIMARY KEY, name varchar(40), city varchar(40), plan varchar(10));
CREATE TABLE orders (id bigint PRIMARY KEY, customer int, item varchar(20), status varchar(10), total decimal(10,2));
INSERT INTO customers VALUES
  (1, 'Ada', 'Oslo', 'free'), (2, 'Bo', 'Kyoto', 'free'), (3, 'Chen', 'Perth', 'plus'), (4, 'Dara', 'Accra', 'free'),
  (5, 'Emeka', 'Lisbon', 'pro'), (6, 'Farah', 'Cusco', 'free'), (7, 'Gus', 'Hanoi', 'plus');
