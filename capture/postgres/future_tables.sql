-- The rest is for future tables. It lets Varve read each, and publishes it once it has a replica identity.
-- Run the script again after a change of `from` or `exclude`. To remove this part: DROP SCHEMA varve_setup CASCADE;
CREATE SCHEMA IF NOT EXISTS varve_setup;
CREATE OR REPLACE FUNCTION varve_setup.{name}() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $varve$
DECLARE
    reader CONSTANT name := {role};
    publication CONSTANT name := {publication};
    schemas CONSTANT text[] := {schemas};
    excluded CONSTANT text[] := {excluded};
    t record;
BEGIN
    FOR t IN
        SELECT DISTINCT c.oid, n.nspname, c.relname
        FROM pg_event_trigger_ddl_commands() command
        JOIN pg_class c ON c.oid = coalesce(pg_partition_root(command.objid), command.objid)
        JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE command.classid = 'pg_class'::regclass AND c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
          AND n.nspname = ANY (schemas) AND n.nspname || '.' || c.relname <> ALL (excluded)
    LOOP
        IF NOT has_schema_privilege(reader, t.nspname, 'USAGE') THEN
            EXECUTE format('GRANT USAGE ON SCHEMA %I TO %I', t.nspname, reader);
        END IF;
        IF NOT has_table_privilege(reader, t.oid, 'SELECT') THEN
            EXECUTE format('GRANT SELECT ON %s TO %I', t.oid::regclass, reader);
        END IF;
        CONTINUE WHEN EXISTS (
            SELECT FROM pg_publication p
            WHERE pubname = publication
              AND (puballtables OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = t.oid)));
        -- Each table that holds its rows must be able to log which row a change means.
        IF (SELECT bool_and(c.relreplident = 'f' AND c.oid = t.oid OR EXISTS (
                SELECT FROM pg_index x
                WHERE x.indrelid = c.oid AND x.indisvalid AND x.indimmediate
                  AND CASE c.relreplident WHEN 'i' THEN x.indisreplident WHEN 'n' THEN false ELSE x.indisprimary END))
            FROM pg_class c
            WHERE c.relkind <> 'p' AND (c.oid = t.oid OR c.oid IN (SELECT relid FROM pg_partition_tree(t.oid))))
        THEN
            EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', publication, t.oid::regclass);
        END IF;
    END LOOP;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'the table was not prepared for Varve: %', SQLERRM;
END
$varve$;
DROP EVENT TRIGGER IF EXISTS {name};
CREATE EVENT TRIGGER {name} ON ddl_command_end
WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'ALTER TABLE') EXECUTE FUNCTION varve_setup.{name}();
