CREATE TABLE customers (id int PRIMARY KEY, name text, email text, phone text, ssn text, plan text, last_seen date);
CREATE TABLE logins (customer_id int, at timestamptz, address text);
CREATE TABLE scratch (note text);

INSERT INTO customers VALUES
    (1, 'Ada Quillfeather', 'ada.q@example.com', '+1 202 555 0101', '900-11-2201', 'free', '2026-03-01'),
    (2, 'Ben Thistlewood', 'ben.t@example.com', '+1 202 555 0102', '900-11-2202', 'free', '2026-03-01');
INSERT INTO logins VALUES (1, '2026-03-01 09:00Z', '192.0.2.17');
