CREATE TABLE customers (id int PRIMARY KEY, email text, plan text);
INSERT INTO customers VALUES (1, 'ada@example.com', 'pro'), (2, 'bo@example.com', 'team'), (5, 'eve@example.com', 'free');

-- What dbt has kept of it. Customer 2 has changed since the last snapshot, and 4 has left.
CREATE SCHEMA snapshots;
CREATE TABLE snapshots.customers (
  id int, email text, plan text,
  dbt_scd_id text, dbt_updated_at timestamp, dbt_valid_from timestamp, dbt_valid_to timestamp, dbt_is_deleted text
);
INSERT INTO snapshots.customers VALUES
  (1, 'ada@example.com', 'free', 'a', '2023-01-01', '2023-01-01', '2024-06-01', 'False'),
  (1, 'ada@example.com', 'pro',  'b', '2024-06-01', '2024-06-01', NULL,         'False'),
  (2, 'bo@example.com',  'free', 'c', '2023-03-01', '2023-03-01', NULL,         'False'),
  (3, 'cy@example.com',  'pro',  'd', '2023-02-01', '2023-02-01', '2024-01-01', 'False'),
  (3, 'cy@example.com',  'pro',  'e', '2024-01-01', '2024-01-01', NULL,         'True'),
  (4, 'di@example.com',  'free', 'f', '2024-02-01', '2024-02-01', NULL,         'False');
