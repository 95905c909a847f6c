package pgcatalog

import (
	"maps"
	"slices"
)

// systemRelations are those of pg_catalog. A boolean is false unless it says otherwise.
func systemRelations() map[string]relation {
	return map[string]relation{
		"pg_namespace": {"oid:oid nspname nspowner:oid=10 nspacl:text[]", (*Catalog).pgNamespace},
		"pg_class": {`oid:oid relname relnamespace:oid reltype:oid=0 reloftype:oid=0 relowner:oid=10 relam:oid=0 relfilenode:oid=0
			reltablespace:oid=0 relpages:int=0 reltuples:int=-1 relallvisible:int=0 reltoastrelid:oid=0 relhasindex:bool
			relisshared:bool relpersistence=p relkind relnatts:int relchecks:int=0 relhasrules:bool relhastriggers:bool
			relhassubclass:bool relrowsecurity:bool relforcerowsecurity:bool relispopulated:bool=true relreplident=d
			relispartition:bool relacl:text[] reloptions:text[] relpartbound`, (*Catalog).pgClass},
		"pg_attribute": {`attrelid:oid attname atttypid:oid attlen:int attnum:int atttypmod:int attndims:int=0 attbyval:bool
			attalign=i attstorage=p attcompression= attnotnull:bool atthasdef:bool atthasmissing:bool attidentity=
			attgenerated= attisdropped:bool attislocal:bool=true attinhcount:int=0 attstattarget:int=-1 attcollation:oid=0
			attacl:text[] attoptions:text[] attfdwoptions:text[]`, (*Catalog).pgAttribute},
		"pg_type": {`oid:oid typname typnamespace:oid=11 typowner:oid=10 typlen:int typbyval:bool typtype=b typcategory
			typispreferred:bool typisdefined:bool=true typdelim=, typrelid:oid=0 typelem:oid=0 typarray:oid=0 typinput typoutput
			typreceive typsend typalign=i typstorage=p typnotnull:bool typbasetype:oid=0 typtypmod:int=-1 typndims:int=0
			typcollation:oid=0 typdefault typacl:text[]`, (*Catalog).pgType},
		"pg_index": {`indexrelid:oid indrelid:oid indnatts:int indnkeyatts:int indisunique:bool=true indnullsnotdistinct:bool
			indisprimary:bool=true indisexclusion:bool indimmediate:bool=true indisclustered:bool indisvalid:bool=true
			indisready:bool=true indislive:bool=true indisreplident:bool indkey:int[] indcollation:oid[] indclass:oid[]
			indoption:int[] indexprs indpred`, (*Catalog).pgIndex},
		"pg_constraint": {`oid:oid conname connamespace:oid contype=p condeferrable:bool condeferred:bool convalidated:bool=true
			conrelid:oid contypid:oid=0 conindid:oid conparentid:oid=0 confrelid:oid=0 confupdtype confdeltype confmatchtype
			conislocal:bool=true coninhcount:int=0 connoinherit:bool conkey:int[] confkey:int[] conbin`, (*Catalog).pgConstraint},
		"pg_database": {`oid:oid datname datdba:oid=10 encoding:int=6 datlocprovider=c datistemplate:bool datallowconn:bool=true
			datconnlimit:int=-1 dattablespace:oid=0 datcollate=C datctype=C daticulocale daticurules datacl:text[]`, (*Catalog).pgDatabase},
		"pg_roles": {`oid:oid=10 rolname rolsuper:bool rolinherit:bool=true rolcreaterole:bool rolcreatedb:bool rolcanlogin:bool=true
			rolreplication:bool rolconnlimit:int=-1 rolvaliduntil rolbypassrls:bool rolconfig:text[]`, (*Catalog).pgRoles},
		"pg_user":     {"usename usesysid:oid=10 usecreatedb:bool usesuper:bool", (*Catalog).pgRoles},
		"pg_am":       {"oid:oid amname amtype", (*Catalog).pgAm},
		"pg_settings": {"name setting unit category short_desc vartype=string context=user source=default", (*Catalog).pgSettings},
		"pg_tables": {`schemaname tablename tableowner tablespace hasindexes:bool hasrules:bool hastriggers:bool
			rowsecurity:bool`, (*Catalog).pgTables},
		"pg_views":   {"schemaname viewname viewowner definition", (*Catalog).pgViews},
		"pg_indexes": {"schemaname tablename indexname tablespace indexdef", (*Catalog).pgIndexes},

		"pg_attrdef":               {columns: "oid:oid adrelid:oid adnum:int adbin"},
		"pg_auth_members":          {columns: "roleid:oid member:oid grantor:oid admin_option:bool"},
		"pg_collation":             {columns: "oid:oid collname collnamespace:oid"},
		"pg_depend":                {columns: "classid:oid objid:oid objsubid:int refclassid:oid refobjid:oid refobjsubid:int deptype"},
		"pg_description":           {columns: "objoid:oid classoid:oid objsubid:int description"},
		"pg_enum":                  {columns: "oid:oid enumtypid:oid enumsortorder:int enumlabel"},
		"pg_extension":             {columns: "oid:oid extname extowner:oid extnamespace:oid extversion"},
		"pg_foreign_table":         {columns: "ftrelid:oid ftserver:oid ftoptions:text[]"},
		"pg_inherits":              {columns: "inhrelid:oid inhparent:oid inhseqno:int inhdetachpending:bool"},
		"pg_matviews":              {columns: "schemaname matviewname matviewowner definition"},
		"pg_opclass":               {columns: "oid:oid opcmethod:oid opcname opcnamespace:oid opcdefault:bool"},
		"pg_partitioned_table":     {columns: "partrelid:oid partstrat partnatts:int"},
		"pg_policy":                {columns: "oid:oid polname polrelid:oid polcmd polpermissive:bool polroles:oid[] polqual polwithcheck"},
		"pg_proc":                  {columns: "oid:oid proname pronamespace:oid proowner:oid prokind prorettype:oid proargtypes:oid[]"},
		"pg_publication":           {columns: "oid:oid pubname puballtables:bool"},
		"pg_publication_namespace": {columns: "oid:oid pnpubid:oid pnnspid:oid"},
		"pg_publication_rel":       {columns: "oid:oid prpubid:oid prrelid:oid prqual prattrs:int[]"},
		"pg_range":                 {columns: "rngtypid:oid rngsubtype:oid rngmultitypid:oid"},
		"pg_rewrite":               {columns: "oid:oid rulename ev_class:oid ev_enabled"},
		"pg_sequence": {columns: `seqrelid:oid seqtypid:oid seqstart:oid seqincrement:oid seqmax:oid seqmin:oid seqcache:oid
			seqcycle:bool`},
		"pg_shdescription":    {columns: "objoid:oid classoid:oid description"},
		"pg_stat_user_tables": {columns: "relid:oid schemaname relname n_live_tup:oid"},
		"pg_statistic_ext":    {columns: "oid:oid stxrelid:oid stxname stxnamespace:oid stxstattarget:int stxkeys:int[] stxkind:text[]"},
		"pg_tablespace":       {columns: "oid:oid spcname spcowner:oid"},
		"pg_trigger":          {columns: "oid:oid tgrelid:oid tgparentid:oid tgname tgenabled tgisinternal:bool tgconstraint:oid"},
	}
}

func (c *Catalog) pgNamespace() (rows []row) {
	for _, name := range c.namespaces() {
		rows = append(rows, row{"oid": namespaceOID(name), "nspname": name})
	}
	return rows
}

func (c *Catalog) pgClass() (rows []row) {
	for _, t := range c.Tables {
		namespace := namespaceOID(t.Name.Namespace)
		table := row{
			"oid": t.oid(), "relname": t.Name.Table, "relnamespace": namespace, "relkind": "r", "relam": heapOID,
			"relnatts": len(t.Columns), "relhasindex": t.Keys != nil,
		}
		if t.IsView {
			table["relkind"] = "v"
			table["relam"] = 0
		}
		rows = append(rows, table)
		if t.Keys != nil {
			rows = append(rows, row{
				"oid": t.indexOID(), "relname": t.keyName(), "relnamespace": namespace, "relkind": "i", "relam": btreeOID,
				"relnatts": len(t.Keys),
			})
		}
	}
	return rows
}

func (c *Catalog) pgAttribute() (rows []row) {
	for _, t := range c.Tables {
		for place, column := range t.Columns {
			carried := TypeOf(column.Type)
			rows = append(rows, row{
				"attrelid": t.oid(), "attname": column.Name, "attnum": place + 1, "atttypid": int(carried.OID),
				"attlen": int(carried.Size), "atttypmod": int(Modifier(column.Type)), "attnotnull": slices.Contains(t.Keys, place),
			})
		}
	}
	return rows
}

func (*Catalog) pgType() (rows []row) {
	for _, t := range Types() {
		array := t.array()
		rows = append(rows, row{
			"oid": int(t.OID), "typname": t.name, "typlen": int(t.Size), "typcategory": t.category, "typarray": int(t.ArrayOID),
			"typinput": t.name + "in", "typoutput": t.name + "out", "typreceive": t.name + "recv", "typsend": t.name + "send",
		}, row{
			"oid": int(array.OID), "typname": array.name, "typlen": -1, "typcategory": array.category, "typelem": int(t.OID),
			"typinput": "pg_catalog.array_in", "typoutput": "array_out", "typreceive": "array_recv", "typsend": "array_send",
		})
	}
	return rows
}

func (c *Catalog) pgIndex() (rows []row) {
	for _, t := range c.keyedTables() {
		zeros := slices.Repeat([]any{0}, len(t.Keys))
		rows = append(rows, row{
			"indexrelid": t.indexOID(), "indrelid": t.oid(), "indnatts": len(t.Keys), "indnkeyatts": len(t.Keys),
			"indkey": t.keyNumbers(), "indcollation": zeros, "indclass": zeros, "indoption": zeros,
		})
	}
	return rows
}

func (c *Catalog) pgConstraint() (rows []row) {
	for _, t := range c.keyedTables() {
		rows = append(rows, row{
			"oid": t.constraintOID(), "conname": t.keyName(), "connamespace": namespaceOID(t.Name.Namespace), "conrelid": t.oid(),
			"conindid": t.indexOID(), "conkey": t.keyNumbers(),
		})
	}
	return rows
}

func (c *Catalog) pgDatabase() (rows []row) {
	for _, name := range c.Databases {
		rows = append(rows, row{"oid": oidOf("database", name), "datname": name})
	}
	return rows
}

func (c *Catalog) pgRoles() []row { return []row{{"rolname": c.User, "usename": c.User}} }

func (*Catalog) pgAm() []row {
	return []row{{"oid": heapOID, "amname": "heap", "amtype": "t"}, {"oid": btreeOID, "amname": "btree", "amtype": "i"}}
}

func (c *Catalog) pgSettings() (rows []row) {
	for _, name := range slices.Sorted(maps.Keys(c.Settings)) {
		rows = append(rows, row{"name": name, "setting": c.Settings[name]})
	}
	return rows
}

func (c *Catalog) pgTables() (rows []row) {
	for _, t := range c.Tables {
		if !t.IsView {
			rows = append(rows, row{"schemaname": t.Name.Namespace, "tablename": t.Name.Table, "tableowner": c.User, "hasindexes": t.Keys != nil})
		}
	}
	return rows
}

func (c *Catalog) pgViews() (rows []row) {
	for _, t := range c.Tables {
		if t.IsView {
			rows = append(rows, row{"schemaname": t.Name.Namespace, "viewname": t.Name.Table, "viewowner": c.User})
		}
	}
	return rows
}

func (c *Catalog) pgIndexes() (rows []row) {
	for _, t := range c.keyedTables() {
		rows = append(rows, row{
			"schemaname": t.Name.Namespace, "tablename": t.Name.Table, "indexname": t.keyName(), "indexdef": t.indexDefinition(),
		})
	}
	return rows
}
