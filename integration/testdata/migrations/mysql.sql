-- The first schema. Each paragraph after it is one migration, and each line one statement.
-- Every table has the columns tag and hits, which the load writes and no migration touches.
CREATE TABLE users (id int AUTO_INCREMENT PRIMARY KEY, tag int NOT NULL, hits int, name varchar(40), mail varchar(40), age int, joined datetime)
CREATE TABLE orders (id int AUTO_INCREMENT PRIMARY KEY, tag int NOT NULL, hits int, user_id int, total decimal(10,2), placed date, zip int)
CREATE TABLE events (id int AUTO_INCREMENT, day date NOT NULL DEFAULT '2026-03-15', tag int NOT NULL, hits int, PRIMARY KEY (id, day)) PARTITION BY RANGE COLUMNS (day) (PARTITION p1 VALUES LESS THAN ('2026-02-01'), PARTITION p2 VALUES LESS THAN ('2026-03-01'), PARTITION p3 VALUES LESS THAN ('2026-04-01'))
INSERT INTO users (tag, name, mail, age, joined) WITH RECURSIVE s (g) AS (SELECT 1 UNION ALL SELECT g + 1 FROM s WHERE g < 90) SELECT g, concat('name ', g), concat(g, '@example.com'), g, '2025-01-01 10:00:00' + INTERVAL g HOUR FROM s
INSERT INTO orders (tag, user_id, total, placed, zip) SELECT tag, id, tag + 0.99, '2026-01-01' + INTERVAL tag DAY, 10000 + tag FROM users
INSERT INTO events (tag, day) SELECT tag, '2025-12-31' + INTERVAL tag DAY FROM users

-- Rails: add_column
ALTER TABLE `users` ADD `bio` text

-- Rails: add_column with a default
ALTER TABLE `users` ADD `admin` tinyint(1) DEFAULT FALSE NOT NULL

-- Rails: add_column after another
ALTER TABLE `users` ADD `title` varchar(9) AFTER `hits`

-- Rails: add_index
CREATE INDEX `index_users_on_mail` ON `users` (`mail`)

-- Rails: rename_column
ALTER TABLE `users` RENAME COLUMN `mail` TO `email`

-- Rails: rename_column, as on older servers
ALTER TABLE `users` CHANGE `title` `salutation` varchar(9) DEFAULT NULL

-- Rails: change_column_default
ALTER TABLE `users` ALTER COLUMN `admin` SET DEFAULT TRUE

-- Rails: change_column_null, with a value for the rows that have none
ALTER TABLE `users` ALTER COLUMN `name` SET DEFAULT 'nobody'
UPDATE `users` SET `name` = 'nobody' WHERE `name` IS NULL
ALTER TABLE `users` CHANGE `name` `name` varchar(40) DEFAULT 'nobody' NOT NULL

-- Rails: change_column to a wider decimal
ALTER TABLE `orders` CHANGE `total` `total` decimal(14,4) DEFAULT NULL

-- Rails: add_foreign_key, and a delete that cascades
ALTER TABLE `orders` ADD CONSTRAINT `fk_rails_orders` FOREIGN KEY (`user_id`) REFERENCES `users` (`id`) ON DELETE CASCADE
DELETE FROM `users` WHERE `tag` = 90

-- Rails: create_join_table, which has no key
CREATE TABLE `roles_users` (`tag` int NOT NULL, `hits` int)

-- Rails: remove_column
ALTER TABLE `users` DROP COLUMN `age`

-- Rails: the column comes back with another type
ALTER TABLE `users` ADD `age` varchar(9)
UPDATE `users` SET `age` = 'adult' WHERE `tag` % 2 = 0

-- Rails: rename_table, with its index
RENAME TABLE `users` TO `accounts`
ALTER TABLE `accounts` RENAME INDEX `index_users_on_mail` TO `index_accounts_on_mail`

-- Rails: remove_foreign_key
ALTER TABLE `orders` DROP FOREIGN KEY `fk_rails_orders`

-- Django: AddField, whose default is dropped at once
ALTER TABLE `accounts` ADD COLUMN `plan` varchar(9) DEFAULT 'free' NULL
ALTER TABLE `accounts` ALTER COLUMN `plan` SET DEFAULT NULL

-- Django: AlterField to a longer max_length
ALTER TABLE `accounts` MODIFY `name` varchar(150) DEFAULT 'nobody' NOT NULL

-- Django: AlterField to a TextField
DROP INDEX `index_accounts_on_mail` ON `accounts`
ALTER TABLE `accounts` MODIFY `email` longtext NULL

-- Django: times gain microseconds
ALTER TABLE `accounts` MODIFY `joined` datetime(6) NULL

-- Django: DEFAULT_AUTO_FIELD becomes BigAutoField
ALTER TABLE `accounts` MODIFY `id` bigint AUTO_INCREMENT NOT NULL
ALTER TABLE `orders` MODIFY `user_id` bigint NULL

-- Django: an IntegerField becomes a CharField
ALTER TABLE `orders` MODIFY `zip` varchar(10) NULL
UPDATE `orders` SET `zip` = concat('D-', `zip`)

-- Django: a DateField becomes a DateTimeField
ALTER TABLE `orders` MODIFY `placed` datetime(6) NULL

-- Django: CreateModel, and RunPython to fill it
CREATE TABLE `profiles` (`id` bigint AUTO_INCREMENT NOT NULL PRIMARY KEY, `tag` int NOT NULL, `hits` int, `bio` varchar(150))
INSERT INTO `profiles` (`tag`, `bio`) SELECT `tag`, `name` FROM `accounts`
ALTER TABLE `accounts` DROP COLUMN `bio`

-- Django: AlterUniqueTogether
ALTER TABLE `profiles` ADD CONSTRAINT `profiles_tag_bio_uniq` UNIQUE (`tag`, `bio`)

-- Django: RenameModel, with a RenameField
RENAME TABLE `profiles` TO `biographies`
ALTER TABLE `biographies` RENAME COLUMN `bio` TO `story`

-- Django: DeleteModel
DROP TABLE `roles_users` CASCADE

-- Prisma: a field of an enum
ALTER TABLE `accounts` ADD COLUMN `role` ENUM('member', 'admin') NOT NULL DEFAULT 'member'

-- Prisma: another value for the enum
ALTER TABLE `accounts` MODIFY `role` ENUM('member', 'admin', 'guest') NOT NULL DEFAULT 'member'
UPDATE `accounts` SET `role` = 'guest' WHERE `tag` % 3 = 0

-- Prisma: a value less
ALTER TABLE `accounts` MODIFY `role` ENUM('member', 'guest') NOT NULL DEFAULT 'member'

-- Prisma: a field with @default(now())
ALTER TABLE `orders` ADD COLUMN `createdAt` DATETIME(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3)

-- Prisma: a renamed field, which it drops and adds
ALTER TABLE `accounts` DROP COLUMN `plan`, ADD COLUMN `tier` VARCHAR(191) NULL

-- Prisma: an Int @id becomes a String
ALTER TABLE `biographies` DROP PRIMARY KEY, MODIFY `id` VARCHAR(191) NOT NULL, ADD PRIMARY KEY (`id`)

-- gh-ost: a column is added
CREATE /* gh-ost */ TABLE `_accounts_ghc` (id bigint AUTO_INCREMENT PRIMARY KEY, hint varchar(64), value varchar(4096))
CREATE /* gh-ost */ TABLE `_accounts_gho` LIKE `accounts`
ALTER /* gh-ost */ TABLE `_accounts_gho` ADD COLUMN `score` int NOT NULL DEFAULT 5
INSERT /* gh-ost */ INTO `_accounts_ghc` (hint, value) VALUES ('state', 'GhostTableMigrated')
INSERT /* gh-ost */ IGNORE INTO `_accounts_gho` SELECT *, 5 FROM `accounts` LOCK IN SHARE MODE
RENAME /* gh-ost */ TABLE `accounts` TO `_accounts_del`, `_accounts_gho` TO `accounts`
DROP /* gh-ost */ TABLE IF EXISTS `_accounts_ghc`

-- gh-ost: the old table is dropped later
DROP TABLE `_accounts_del`

-- gh-ost: the key becomes bigint, and a column is renamed
CREATE /* gh-ost */ TABLE `_orders_gho` LIKE `orders`
ALTER /* gh-ost */ TABLE `_orders_gho` MODIFY `id` bigint NOT NULL AUTO_INCREMENT, CHANGE `zip` `postcode` varchar(10)
INSERT /* gh-ost */ IGNORE INTO `_orders_gho` SELECT * FROM `orders` LOCK IN SHARE MODE
RENAME /* gh-ost */ TABLE `orders` TO `_orders_del`, `_orders_gho` TO `orders`
DROP /* gh-ost */ TABLE IF EXISTS `_orders_del`

-- gh-ost: the key gains a column
CREATE /* gh-ost */ TABLE `_orders_gho` LIKE `orders`
ALTER /* gh-ost */ TABLE `_orders_gho` ADD `tenant` int NOT NULL DEFAULT 1, DROP PRIMARY KEY, ADD PRIMARY KEY (`tenant`, `id`), ADD UNIQUE (`id`)
INSERT /* gh-ost */ IGNORE INTO `_orders_gho` SELECT *, 1 FROM `orders` LOCK IN SHARE MODE
RENAME /* gh-ost */ TABLE `orders` TO `_orders_del`, `_orders_gho` TO `orders`
DROP /* gh-ost */ TABLE IF EXISTS `_orders_del`

-- gh-ost: another character set
CREATE /* gh-ost */ TABLE `_accounts_gho` LIKE `accounts`
ALTER /* gh-ost */ TABLE `_accounts_gho` CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin
INSERT /* gh-ost */ IGNORE INTO `_accounts_gho` SELECT * FROM `accounts` LOCK IN SHARE MODE
RENAME /* gh-ost */ TABLE `accounts` TO `_accounts_del`, `_accounts_gho` TO `accounts`
DROP /* gh-ost */ TABLE IF EXISTS `_accounts_del`

-- Partitions: the next is made ahead of time
ALTER TABLE `events` ADD PARTITION (PARTITION p4 VALUES LESS THAN ('2026-05-01'))

-- Partitions: the oldest is dropped
ALTER TABLE `events` DROP PARTITION p1

-- Partitions: one is emptied
ALTER TABLE `events` TRUNCATE PARTITION p2
