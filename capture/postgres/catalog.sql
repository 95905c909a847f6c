-- Describes the tables whose OIDs are $1, for the publication whose OID is $2.
-- It takes no lock on them, so a long ALTER TABLE does not hold it up.
WITH RECURSIVE tree (root, member, link, born, bound) AS (
    SELECT oid, oid, '', true, NULL::text COLLATE "C" FROM pg_class WHERE oid = ANY ($1::oid[])
  UNION ALL
    -- A partition is born if the transaction that attached it also made it.
    SELECT tree.root, i.inhrelid, tree.link || i.xmin::text || '.', i.xmin = t.xmin,
        coalesce(tree.bound, pg_get_expr(c.relpartbound, 0))
    FROM tree
    JOIN pg_inherits i ON i.inhparent = tree.member AND NOT i.inhdetachpending
    JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition
    JOIN pg_type t ON t.oid = c.reltype
), leaves AS (
    SELECT tree.root, json_agg(json_build_object(
        'OID', c.oid::int8,
        'Name', c.oid::regclass::text,
        'File', c.relfilenode::int8,
        'Toast', c.reltoastrelid::int8,
        'Writer', c.xmin::text::int8,
        'Link', tree.link,
        'Bound', tree.bound,
        'Born', tree.born,
        'Logged', c.relkind = 'r' AND c.relpersistence = 'p',
        'Full', c.relreplident = 'f',
        'Identity', (
            SELECT json_agg(a.attname)
            FROM pg_index x JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY (x.indkey[0:x.indnkeyatts - 1])
            WHERE x.indrelid = c.oid AND x.indisvalid AND x.indimmediate
              AND CASE c.relreplident WHEN 'd' THEN x.indisprimary WHEN 'i' THEN x.indisreplident END),
        'Key', (
            SELECT (
                SELECT json_agg(a.attname ORDER BY k.place)
                FROM unnest(x.indkey[0:x.indnkeyatts - 1]) WITH ORDINALITY AS k (attnum, place)
                JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum)
            FROM pg_index x
            WHERE x.indrelid = c.oid AND x.indisvalid AND x.indimmediate AND (x.indisprimary OR x.indisreplident)
            ORDER BY x.indisreplident DESC LIMIT 1),
        'Filled', (
            SELECT json_object_agg(attname, array_to_string(attmissingval, ''))
            FROM pg_attribute WHERE attrelid = c.oid AND atthasmissing)
      ) ORDER BY c.oid) AS list
    FROM tree JOIN pg_class c ON c.oid = tree.member AND c.relkind <> 'p'
    GROUP BY tree.root
)
SELECT json_build_object(
    'OID', c.oid::int8,
    'Name', json_build_object('Namespace', n.nspname, 'Table', c.relname),
    'Partitioned', c.relkind = 'p',
    'PartitionedBy', (
        SELECT p.partattrs[0] FROM pg_partitioned_table p JOIN pg_opclass o ON o.oid = p.partclass[0]
        WHERE p.partrelid = c.oid AND p.partnatts = 1 AND o.opcdefault
          AND NOT EXISTS (SELECT FROM pg_collation WHERE oid = p.partcollation[0] AND NOT collisdeterministic)),
    'Foreign', c.relkind = 'f',
    'Full', c.relreplident = 'f',
    'LastColumn', c.relnatts,
    'Readable', has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
    'Owned', pg_has_role(c.relowner, 'USAGE'),
    'RowSecurity', row_security_active(c.oid),
    'Leaves', leaves.list,
    'Membership', member.oid::int8,
    'Parents', (SELECT string_agg(xmin::text, '.' ORDER BY inhseqno) FROM pg_inherits WHERE inhrelid = c.oid),
    'Placed', (
        SELECT max(xmin::text::int8) FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = c.oid AND objsubid = 0 AND refclassid = 'pg_namespace'::regclass),
    'HasRowFilter', to_jsonb(member) ->> 'prqual' IS NOT NULL,
    'HasColumnList', to_jsonb(member) ->> 'prattrs' IS NOT NULL,
    'Columns', (
        SELECT json_agg(json_build_object(
            'Number', attnum, 'Name', attname, 'OID', atttypid::int8, 'Modifier', atttypmod,
            'Listed', to_jsonb(member) -> 'prattrs' @> to_jsonb(attnum),
            'Generated', attgenerated::text, 'Version', xmin::text::int8) ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
    'Drops', (SELECT json_object_agg(attnum, xmin::text::int8) FROM pg_attribute WHERE attrelid = c.oid AND attisdropped),
    'Indexes', (
        SELECT json_agg(json_build_object(
            'Name', (SELECT relname FROM pg_class WHERE oid = x.indexrelid),
            'Primary', x.indisprimary, 'Identity', x.indisreplident AND c.relreplident = 'i', 'Immediate', x.indimmediate,
            'Columns', keys.names) ORDER BY x.indisprimary DESC, x.indexrelid)
        FROM pg_index x, LATERAL (
            SELECT json_agg(a.attname ORDER BY k.place) AS names, bool_and(a.attnotnull) AS required
            FROM unnest(x.indkey[0:x.indnkeyatts - 1]) WITH ORDINALITY AS k (attnum, place)
            JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum) keys
        WHERE x.indrelid = c.oid AND x.indisunique AND x.indisvalid AND x.indpred IS NULL AND x.indexprs IS NULL AND keys.required),
    'HasMoney', EXISTS (
        WITH RECURSIVE used (oid) AS (
            SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
          UNION
            SELECT part FROM used JOIN pg_type t ON t.oid = used.oid AND t.oid >= 16384, unnest(ARRAY[t.typelem, t.typbasetype]
                || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0)
                || ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))) AS part)
        SELECT FROM used WHERE oid IN ('money'::regtype, 'money[]'::regtype)),
    'Labels', (
        -- The types that users made (from OID 16384), and those within them.
        WITH RECURSIVE used (oid) AS (
            SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND atttypid >= 16384
          UNION
            SELECT part FROM used JOIN pg_type t USING (oid), unnest(ARRAY[t.typelem, t.typbasetype]
                || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0)
                || ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))) AS part
            WHERE part >= 16384)
        SELECT json_agg(json_build_object('Type', used.oid::int8, 'OID', label.oid::int8, 'Text', label.text,
            'IsOfEnum', label.place IS NOT NULL, 'Place', label.place))
        FROM used, LATERAL (
            SELECT oid, enumlabel::text, enumsortorder FROM pg_enum WHERE enumtypid = used.oid
          UNION ALL
            SELECT t.oid, ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)::text, NULL
            FROM pg_type t WHERE t.oid = used.oid AND t.typtype = 'c') AS label (oid, text, place)))
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN leaves ON leaves.root = c.oid
LEFT JOIN pg_publication_rel member ON member.prrelid = c.oid AND member.prpubid = $2
WHERE c.oid = ANY ($1::oid[])
ORDER BY n.nspname, c.relname
