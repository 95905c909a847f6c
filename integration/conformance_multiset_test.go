package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestTablesWithNoKey(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, newDatabase func(*testing.T) sourceDatabase) {
		t.Run("EachInstantHasTheSourcesRows", func(t *testing.T) { conformsInMultisets(t, newDatabase(t)) })
		t.Run("ColumnsAndOptionsChange", func(t *testing.T) { conformsInChangingMultisets(t, newDatabase(t)) })
	}
	t.Run("postgresql", func(t *testing.T) {
		t.Parallel()
		server := testenv.Postgres(t)
		run(t, func(t *testing.T) sourceDatabase { return postgresSource(t, server) })
	})
	for _, flavour := range testenv.MySQLFlavours() {
		t.Run(string(flavour), func(t *testing.T) {
			t.Parallel()
			server := testenv.MySQL(t, flavour)
			run(t, func(t *testing.T) sourceDatabase { return mysqlSource(server.NewDatabase(t)) })
			t.Run("OneThatIsAlwaysWrittenHoldsUpNoOther", func(t *testing.T) { mysqlBusyMultiset(t, newMySQLFlow(t, server)) })
		})
	}
}

// newMultisetFlow has a table m with no key, into which a foreign key of p cascades.
func newMultisetFlow(t *testing.T, db sourceDatabase) *sourceFlow {
	f := newSourceFlow(t, db, "CREATE TABLE p (id int PRIMARY KEY)",
		"CREATE TABLE m (a int, b varchar(9), c json, FOREIGN KEY (a) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE)",
		"INSERT INTO p VALUES (1), (2), (3)",
		`INSERT INTO m VALUES (1, 'x', NULL), (1, 'x', NULL), (2, '', '[1]'), (NULL, NULL, NULL), (NULL, NULL, NULL)`)
	if db.kind == "postgres" {
		pgContains(t, f.Run(t, "check").Stdout, "m has no primary key", "REPLICA IDENTITY FULL")
		f.commit(t, "ALTER TABLE m REPLICA IDENTITY FULL")
	}
	return f
}

// sourceMultiset returns some columns of the source's table m, in order.
func (f *sourceFlow) sourceMultiset(t *testing.T, columns string) (rows []string) {
	var texts []string
	for column := range strings.FieldsSeq(columns) {
		texts = append(texts, fmt.Sprintf("CASE WHEN %s IS NULL THEN 'NULL' ELSE concat(%[1]s) END", column))
	}
	for _, row := range f.query(t, "SELECT "+strings.Join(texts, ", ")+" FROM m") {
		rows = append(rows, strings.Join(row, " "))
	}
	slices.Sort(rows)
	return rows
}

// multisetsOf returns the rows of a history at each instant at which they changed, with a bar between them.
func multisetsOf(t *testing.T, versions []testenv.Row, columns string) (states []string) {
	var history []pgVersion
	for _, row := range versions {
		history = append(history, pgVersion{row, row.Time(t, "__START_AT"), row.Time(t, "__END_AT")})
	}
	for _, at := range pgInstants(history) {
		var rows []string
		for _, v := range history {
			if v.validAt(at) {
				rows = append(rows, v.Texts(strings.Fields(columns)...))
			}
		}
		slices.Sort(rows)
		states = append(states, strings.Join(rows, "|"))
	}
	return slices.Compact(states)
}

func conformsInMultisets(t *testing.T, db sourceDatabase) {
	f := newMultisetFlow(t, db)
	f.Write(t, "varve.yaml", fmt.Sprintf(`name: %s
sources: {db: {type: %s, url: %q}}
targets: {lake: {type: iceberg, warehouse: ./warehouse}, file: {type: sqlite, path: ./history.db}, screen: {type: console}}
flows:
  history: {from: "db.%s.*", into: [lake, file], auto_cdc: {}}
  changes: {from: "db.%[4]s.*", into: screen}`, f.name, f.kind, f.url, f.namespace))
	const columns = "a b"
	want := []string{strings.Join(f.sourceMultiset(t, columns), "|")}
	f.capture(t)
	one := func(where string) string {
		if db.kind == "postgres" {
			return " WHERE ctid IN (SELECT ctid FROM m WHERE " + where + " LIMIT 1)"
		}
		return " WHERE " + where + " LIMIT 1"
	}
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 3 {
		for range 25 {
			r := strings.NewReplacer("$a", fmt.Sprint(1+random.IntN(3)), "$b", []string{"'x'", "'y'", "NULL"}[random.IntN(3)])
			statements := []string{
				"INSERT INTO m VALUES ($a, $b, NULL), ($a, $b, NULL)", "INSERT INTO m VALUES ($a, $b, '[2]')",
				"INSERT INTO m (b) VALUES ($b)", "DELETE FROM m" + one("a = $a"), "DELETE FROM m" + one("b IS NULL"),
				"UPDATE m SET b = $b" + one("a = $a"), "UPDATE m SET b = $b WHERE a = $a",
				"DELETE FROM p WHERE id = $a; INSERT INTO p VALUES ($a)",
				"UPDATE p SET id = 9 WHERE id = $a; UPDATE p SET id = $a WHERE id = 9",
			}
			pick := func() string { return r.Replace(statements[random.IntN(len(statements))]) }
			f.commit(t, "BEGIN; "+pick()+"; "+pick()+"; COMMIT")
			want = append(want, strings.Join(f.sourceMultiset(t, columns), "|"))
		}
		if round == 1 {
			f.commit(t, "TRUNCATE TABLE m")
			want = append(want, "")
			f.commit(t, "INSERT INTO m (a) VALUES (1), (1)")
			want = append(want, "1 NULL|1 NULL")
		}
		f.Fails(t, 0, []string{".m: ok"}, "verify")
		wantNoCopy(t, f.capture(t).Stderr)
	}
	f.Run(t, "resync")
	for _, target := range []string{"lake", "file"} {
		versions := f.Rows(t, "history", target+"."+f.namespace+".m")
		pgSame(t, "the rows in "+target, multisetsOf(t, versions, columns), slices.Compact(slices.Clone(want)))
	}
}

func conformsInChangingMultisets(t *testing.T, db sourceDatabase) {
	f := newMultisetFlow(t, db)
	agrees := func(columns string) {
		t.Helper()
		pgSame(t, "the rows", slices.Sorted(slices.Values(f.texts(t, columns, "query", "m"))), f.sourceMultiset(t, columns))
		f.Fails(t, 0, []string{".m: ok"}, "verify")
	}
	f.capture(t)
	guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve")))
	wantNoCopy(t, f.capture(t, "DELETE FROM p WHERE id = 1", "INSERT INTO m VALUES (2, '', '[1]')").Stderr)
	wantNoCopy(t, f.capture(t, "ALTER TABLE m RENAME COLUMN b TO d", "ALTER TABLE m ADD e int", "UPDATE m SET e = 1 WHERE a = 2").Stderr)
	agrees("a d e")
	f.Fails(t, 2, []string{"is a digest of the column"}, "forget", "m", "--column", "d", "--yes")
	for _, change := range []string{"DROP COLUMN c", "ADD g int DEFAULT 7", "ADD h decimal(4,1) DEFAULT 1"} {
		f.capture(t, "ALTER TABLE m "+change, "INSERT INTO m (a) VALUES (3), (3)")
		f.capture(t, "DELETE FROM m WHERE a = 3", "UPDATE m SET e = coalesce(e, 0) + 1")
		agrees("a d e")
	}
	f.capture(t, "ALTER TABLE m "+map[string]string{"postgres": "ALTER h TYPE", "mysql": "MODIFY h"}[db.kind]+" decimal(6,2)")
	f.capture(t, "UPDATE m SET e = e + 1")
	agrees("a e g h")

	t.Log("a copy makes up for what the table missed while it was appended")
	f.configure(t, flowSettings{flow: "on_keyless: append"})
	f.capture(t)
	f.capture(t, "DELETE FROM m WHERE a IS NULL")
	f.configure(t, flowSettings{})
	f.capture(t)
	agrees("a e")

	if db.kind == "mysql" {
		f.commit(t, "SET sql_log_bin = 0; DELETE FROM m LIMIT 1")
		f.Fails(t, 3, []string{"a=2", "the source has 1 of this row, and the target 2"}, "verify")
		f.Run(t, "resync", "m")
	}
	t.Log("it may stay a multiset once it has a key")
	f.configure(t, flowSettings{flow: "tables: {" + f.namespace + ".m: {keys: [__ROW_ID]}}"})
	f.capture(t, "DELETE FROM m", "INSERT INTO m (a) VALUES (2)", "ALTER TABLE m ADD PRIMARY KEY (a)")
	f.capture(t, "UPDATE m SET e = 5")
	agrees("a e")
}

func mysqlBusyMultiset(t *testing.T, f *mysqlFlow) {
	f.commit(t, conformanceTable, "INSERT INTO t VALUES (1, 'a')", "CREATE TABLE m (a int)", "CREATE TABLE quiet (a int)")
	writer := f.connect(t)
	guaranteeCheck(t, writer("BEGIN"), writer("INSERT INTO m VALUES (1), (1)"))
	f.capture(t)
	f.wantRows(t, "name", []string{"tables"}, f.name+".quiet", f.name+".t")
	pgContains(t, openGaps(t, f.Pipeline)[f.name+".m"], "was being written")
	guaranteeCheck(t, writer("COMMIT"))
	f.capture(t)
	f.wantHistory(t, "m", "a", "1 [0,)", "1 [0,)")
}
