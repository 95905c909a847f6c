package integration

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/varve-cdc/varve/internal/testenv"
)

// guaranteeExample returns the one block of a language in the page on querying.
func guaranteeExample(t *testing.T, language string) string {
	t.Helper()
	page, err := os.ReadFile("../docs/querying.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks := strings.Split(string(page), "```"+language+"\n")
	if len(blocks) != 2 {
		t.Fatalf("the page has %d blocks of %s, want 1", len(blocks)-1, language)
	}
	example, _, _ := strings.Cut(blocks[1], "```")
	return example
}

// guaranteeLines spells out rows of id, name, balance, plan and the two bounds, for comparing engines.
func guaranteeLines(versions []pgVersion, keep func(pgVersion) bool) (lines []string) {
	for _, v := range versions {
		end := "NULL"
		if !v.end.IsZero() {
			end = v.end.UTC().Format(guaranteeTimeLayout)
		}
		if keep(v) {
			lines = append(lines, fmt.Sprint(v.Texts("id", "name", "balance", "plan"), " ",
				v.start.UTC().Format(guaranteeTimeLayout), " ", end))
		}
	}
	return slices.Sorted(slices.Values(lines))
}

const guaranteeTimeLayout = "2006-01-02 15:04:05.000000 UTC"

const guaranteePrintInPython = `
def spell(value):
    if hasattr(value, "tzinfo"):
        return value.strftime("%Y-%m-%d %H:%M:%S.%f UTC")
    return "NULL" if value is None else str(value)

for rows in history, as_of:
    print("\n".join(sorted(" ".join(map(spell, row.values())) for row in rows.to_pylist())), end="\n--\n")
print("kinds of file:", sorted(set(users.inspect.entries()["data_file"].combine_chunks().field("content").to_pylist())))
`

func TestGuarantee6AnyEngineReadsIt(t *testing.T) {
	f := newPGFlow(t, testenv.Postgres(t).NewDatabase(t), "")
	before := f.clock()
	f.sync(`CREATE TABLE users (id int PRIMARY KEY, name text, balance numeric(9,2));
		INSERT INTO users SELECT g, 'żółw ' || g, g * 1.25 FROM generate_series(1, 50) g`)
	f.sync("UPDATE users SET balance = -balance WHERE id % 2 = 0",
		"DELETE FROM users WHERE id % 5 = 0", "UPDATE users SET name = NULL WHERE id % 4 = 0")
	f.exec("ALTER TABLE users ADD plan text DEFAULT 'free' || left(random()::text, 0)")
	inGap := f.clock()
	f.sync()
	f.sync("UPDATE users SET id = -id WHERE id < 9", "TRUNCATE users", "INSERT INTO users VALUES (1, 'Ada', 0, 'paid')")
	history := f.history("users", "id")
	instants := pgInstants(history)
	all := guaranteeLines(history, func(pgVersion) bool { return true })
	validAt := func(at time.Time) []string {
		return guaranteeLines(history, func(v pgVersion) bool { return v.validAt(at) })
	}

	t.Run("PyIceberg", func(t *testing.T) {
		at := instants[2]
		script := strings.Replace(guaranteeExample(t, "python"), "2026-01-31T14:03:00",
			at.UTC().Format("2006-01-02T15:04:05.000000"), 1)
		python := exec.CommandContext(t.Context(), testenv.Python(t), "-X", "utf8", "-c", script+guaranteePrintInPython)
		var stderr strings.Builder
		python.Dir = f.Dir
		python.Stderr = &stderr
		output, err := python.Output()
		if err != nil {
			t.Fatalf("%v\n%s", err, &stderr)
		}
		parts := strings.Split(string(output), "\n--\n")
		pgSame(t, "the history", strings.Split(parts[0], "\n"), all)
		pgSame(t, "the rows at an instant", strings.Split(parts[1], "\n"), validAt(at))
		pgContains(t, parts[2], "kinds of file: [0, 1]") // data and position deletes; 2 would be equality deletes
	})

	t.Run("Trino", func(t *testing.T) {
		trino := testenv.Trino(t)
		guaranteeRegister(t, trino, filepath.Join(f.Dir, "warehouse", "catalog.db"))
		query := func(sql string) (lines []string) {
			for _, row := range trino.Query(t, sql) {
				lines = append(lines, strings.ReplaceAll(strings.TrimSpace(fmt.Sprintln(row...)), "<nil>", "NULL"))
			}
			return slices.Sorted(slices.Values(lines))
		}
		pgSame(t, "the history", query("SELECT * FROM public.users"), all)
		for at, coverage := range map[time.Time]string{
			before:                             "gap: before the first copy",
			instants[0]:                        "complete",
			instants[2].Add(-time.Microsecond): "complete",
			instants[2]:                        "complete",
			inGap:                              "gap: the table was rewritten",
			instants[4]:                        "complete", // where the gap ends
			instants[6]:                        "complete", // when the table was empty
			f.clock():                          "not complete yet",
		} {
			want := validAt(at)
			if len(want) == 0 {
				want = []string{"NULL NULL NULL NULL NULL NULL"}
			}
			for i := range want {
				want[i] = coverage + " " + want[i]
			}
			asOf := strings.ReplaceAll(guaranteeExample(t, "sql"), "2026-01-31 14:03:00 UTC",
				at.UTC().Format(guaranteeTimeLayout))
			pgSame(t, "the rows at "+pgInstant(at), query(asOf), want)
		}
	})
}

func guaranteeRegister(t *testing.T, trino *testenv.TrinoServer, catalog string) {
	t.Helper()
	db, err := sql.Open("sqlite", catalog)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	rows, err := db.QueryContext(t.Context(), "SELECT table_namespace, table_name, metadata_location FROM iceberg_tables")
	if err != nil {
		t.Fatal(err)
	}
	defer rows.Close()
	for rows.Next() {
		var namespace, table, location string
		if err := rows.Scan(&namespace, &table, &location); err != nil {
			t.Fatal(err)
		}
		trino.Register(t, namespace, table, location)
	}
	if err := rows.Err(); err != nil {
		t.Fatal(err)
	}
}
