package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/internal/spec"
)

const includes = feedSources + "include: sql/*.sql\n"

func loadWithSQL(t *testing.T, pipeline, statements string) (*spec.Pipeline, error) {
	t.Helper()
	folder := filepath.Join(t.TempDir(), "odd [name]")
	if err := os.MkdirAll(filepath.Join(folder, "sql"), 0o700); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{"varve.yaml": pipeline, "sql/flows.sql": statements} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return loadSpec(filepath.Join(folder, "varve.yaml"))
}

const (
	statementStart = "CREATE FLOW users AS AUTO CDC INTO users FROM STREAM(feed)\n"
	leastStatement = statementStart + "KEYS (id) SEQUENCE BY seq\n"
	typeOne        = feedNeeds + ", stored_as_scd_type: 1"
)

func TestAStatementGivesTheFlowThatYAMLGives(t *testing.T) {
	for statement, options := range map[string]string{
		leastStatement: typeOne,
		"\uFEFF-- caf\xe9\r\ncreate or refresh streaming table users comment 'a;b';;\r\n" +
			strings.ToLower(leastStatement) + "/* end */;": typeOne,
		"CREATE FLOW a.users COMMENT \"x\" AS AUTO CDC INTO lake.main.users FROM STREAM feed SEQUENCE BY (seq) KEYS " +
			"(id) COLUMNS *": typeOne,
		"CREATE STREAMING TABLE main.users FLOW AUTO CDC FROM STREAM(`feed`) KEYS (`id`) " +
			"SEQUENCE\u00a0BY seq": typeOne,
		"CREATE STREAMING LIVE TABLE users APPLY CHANGES INTO lake.users FROM feed KEYS (id) SEQUENCE BY seq STORED " +
			"AS SCD TYPE 1": typeOne,
		statementStart + "KEYS (id, `a``b`, 2nd) IGNORE NULL UPDATES\n" +
			"APPLY AS DELETE WHEN op = \"DELETE\" -- gone\n OR meta.columns IN ('it\\'s', 'a\\\\b; SEQUENCE BY', 1.5e3)\n" +
			"APPLY AS TRUNCATE WHEN op == 'T' SEQUENCE BY STRUCT(`at`, coalesce(n, 0))\n" +
			"COLUMNS * EXCEPT (op, meta) STORED AS SCD TYPE 2 TRACK HISTORY " +
			"ON name, city;": "keys: [id, a`b, 2nd], ignore_null_updates: true, " +
			`apply_as_deletes: "spark(op = 'DELETE' OR meta.columns IN ('it''s', 'a\\b; SEQUENCE BY', 1.5e3))", apply_as_truncates: spark(op == 'T'), ` +
			"sequence_by: ['`at`', 'coalesce(n, 0)'], except_column_list: [op, meta], " +
			"track_history_column_list: [name, city]",
		statementStart + "KEYS (id) SEQUENCE BY (a) + (b), sequence COLUMNS (id, " +
			"a) STORED AS SCD TYPE 2 TRACK HISTORY ON * EXCEPT (a)": "keys: id, " +
			"sequence_by: [(a) + (b), sequence], column_list: [id, a], track_history_except_column_list: a",
	} {
		got, err := loadWithSQL(t, includes, statement)
		if err != nil {
			t.Errorf("%s\n%v", statement, err)
			continue
		}
		equal(t, got.Flows, mustLoad(t, feedFlow("feed", options)).Flows)
	}
}

func TestThePipelineFileAddsWhatAStatementCannotSay(t *testing.T) {
	got, err := loadWithSQL(t, includes+
		"flows: {users: {trigger: 1s, on_bad_record: quarantine, auto_cdc: {late_events: 5}}}\n",
		leastStatement+"CREATE FLOW more AS AUTO CDC INTO more FROM STREAM(events.shop.more)")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, got.Flows, mustLoad(t,
		feedFlow("feed", typeOne+", late_events: 5")+"    trigger: 1s\n    on_bad_record: quarantine\n"+
			"  more: {from: events.shop.more, into: lake.main.more, auto_cdc: {stored_as_scd_type: 1}}\n").Flows)
}

func TestMistakesInStatementsGiveTheFileTheLineAndTheFix(t *testing.T) {
	check := func(pipeline, statements string, wants ...string) {
		t.Helper()
		_, err := loadWithSQL(t, pipeline, statements)
		for _, want := range append(wants, "\n  fix: ") {
			if !fault.IsUsage(err) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s\nwant %q in: %v", statements, want, err)
			}
		}
	}
	check(includes+"flows: {users: {mask: {email: hmac}}}\n", leastStatement+"; CREATE MATERIALIZED VIEW m AS SELECT email FROM users",
		"mask would not reach all the flows")
	for _, c := range []refusal{
		{"\nSELECT 1;", 2, `unexpected "SELECT"`},
		{"CREATE\nMATERIALIZED VIEW v", 1, "needs a query"},
		{"CREATE STREAMING TABLE t\n(id int DEFAULT 1);", 2, `column 9: unexpected "DEFAULT"`},
		{"CREATE STREAMING TABLE t\nTBLPROPERTIES ('a' = 'b');", 2, option.NotSupported},
		{"CREATE FLOW f AS\nINSERT INTO t", 2, "BY NAME"},
		{"CREATE FLOW f AS AUTO CDC INTO t\nFROM 'postgres://a:hunter2@h'", 2, "STREAM(s)"},
		{statementStart + "KEYS (id\n\n", 2, "ends too soon"},
		{statementStart + "KEYS id", 2, "KEYS (a, b)"},
		{statementStart + "KEY (id)", 2, `unexpected "KEY"`},
		{statementStart + "KEYS (id)", 1, "as in SEQUENCE BY"},
		{statementStart + "SEQUENCE BY seq", 1, "KEYS (id)"},
		{statementStart + "KEYS (id) SEQUENCE BY STRUCT(a,)", 2, "SEQUENCE BY: "},
		{statementStart + "KEYS (id) SEQUENCE BY seq desc", 2, `unexpected "desc"`},
		{leastStatement + "KEYS (a)", 3, "twice"},
		{leastStatement + "STORED AS SCD TYPE 3", 3, "1 or 2"},
		{leastStatement + "STORED AS BITEMPORAL", 3, option.NotSupported},
		{leastStatement + "SYSTEM SEQUENCE BY a", 3, option.NotSupported},
		{leastStatement + "COLUMNS TO UPDATE a", 3, option.NotSupported},
		{leastStatement + "IGNORE NULL UPDATES ON a", 3, option.NotSupported},
		{leastStatement + "TRACK HISTORY ON a", 1, "STORED AS SCD TYPE 2"},
		{leastStatement + "APPLY AS DELETE WHEN op = ;", 3, "APPLY AS DELETE: the expression ends too soon"},
		{leastStatement + "APPLY AS DELETE WHEN;", 3, "WHEN condition"},
		{leastStatement + "APPLY AS DELETE WHEN op = 'd", 3, "never closed"},
		{leastStatement + "APPLY AS DELETE WHEN op = “d”", 3, "curly"},
		{leastStatement + "APPLY AS DELETE WHEN op = '\xe9'", 3, "UTF-8"},
		{leastStatement + "; /* " + leastStatement, 3, "never closed"},
		{leastStatement + ";" + leastStatement, 3, "declared twice"},
		{strings.Replace(leastStatement, "feed", "fed", 1), 1, "use events or feed"},
		{strings.Replace(leastStatement, "INTO users", "INTO pond.a.b", 1), 1, "use lake"},
	} {
		check(includes, c.text, fmt.Sprintf("flows.sql:%d: ", c.line), c.want)
	}
	check(includes, "-- nothing", "varve.yaml:7: ", "no flow")
	check(feedSources+"include: flows.sql\n", leastStatement, "varve.yaml:7: ", "names no file")
	check(feedSources+"include: varve.yaml\n", leastStatement, "varve.yaml:7: ", ".sql")
	check(includes+"flows: {users: {auto_cdc: {keys: a}}}\n", leastStatement, "varve.yaml:8: ", "flows.sql:1")
	check(feedSources+"  pond: {type: iceberg, warehouse: p}\ninclude: sql/flows.sql\n", leastStatement,
		"flows.sql:1: ", "has several")
}
