package config

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/varve-cdc/varve/capture/postgres"
	"github.com/varve-cdc/varve/connectors"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
)

const usual = `name: shop
sources:
  db: {type: postgres, url: "${DATABASE_URL}"}
targets:
  lake: {type: iceberg, warehouse: ./warehouse}
flows:
  history:
    from: db.public.*
    into: lake
    auto_cdc: {}
`

const testURL = "postgres://app:hunter2@127.0.0.1/shop"

func write(t *testing.T, text string) string {
	t.Helper()
	t.Setenv("DATABASE_URL", testURL)
	path := filepath.Join(t.TempDir(), "varve.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func loadSpec(path string) (*spec.Pipeline, error) { return load(path, (*loader).readAll) }

func mustLoad(t *testing.T, text string) *spec.Pipeline {
	t.Helper()
	p, err := loadSpec(write(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func table(namespace, name string) record.Name { return record.Name{Namespace: namespace, Table: name} }

func TestDefaultsAreFilledInAndPathsStartAtTheFile(t *testing.T) {
	path := write(t, usual)
	p, err := loadSpec(path)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, p.State, filepath.Join(filepath.Dir(path), ".varve"))
	equal(t, p.Targets["lake"].Tables.(*connectors.Iceberg).Warehouse, filepath.Join(filepath.Dir(path), "warehouse"))
	equal(t, p.Memory, 1<<30)
	equal(t, p.Sources["db"].Connector.(*connectors.Postgres).Options, postgres.Options{
		URL: testURL, Slot: "varve_shop", Publication: "varve_shop", ManagePublication: true, CopyConnections: 4,
	})
	f := p.Flows[0]
	equal(t, []string{f.Name, f.Input.Source, f.Into[0].Target}, []string{"history", "db", "lake"})
	equal(t, f.Trigger, 10*time.Second)
	equal(t, f.Input.TableOptions(table("public", "a")), spec.AutoCDC{StoredAsSCDType: 2})
	equal(t, f.Into[0].Place(table("public", "a")), table("public", "a"))
}

// edited returns the usual file with one piece of it replaced.
func edited(old, with string) string { return strings.Replace(usual, old, with, 1) }

func sourceWith(options string) string { return edited("type: postgres", "type: postgres, "+options) }

func TestRefusalsGiveTheLineAndTheFix(t *testing.T) {
	checkRefusals(t, []refusal{
		{"", 1, "the file is empty"},
		{"# nothing\n---\n", 1, "the file is empty"},
		{"- a\n", 1, "must be a mapping"},
		{usual + "---\nname: other\n", 12, "second YAML document"},
		{usual + "    triger: 1s\n", 11, "nearest known key is trigger"},
		{usual + "name: again\n", 11, "twice, first on line 1"},
		{usual + "\ttrigger: 1s\n", 11, "tab"},
		{usual + "\u00a0   trigger: 1s\n", 11, "no-break"},
		{usual + "    trigger: 10\n", 11, "with its unit"},
		{usual + "    trigger: 0s\n", 11, "above zero"},
		{usual + "    trigger:\n", 11, "it is empty"},
		{usual + "    trigger: [1s]\n", 11, "it is a list"},
		{usual + "    trigger: *none\n", 11, "no anchor"},
		{usual + "    trigger: !env X\n", 11, "tags"},
		{usual + "checkpoints: s3://key:hunter2@bucket/varve\n", 11, "name the bucket alone"},
		{
			usual + "checkpoints: {location: s3://bucket, properties: {s3.secret-access-key: hunter,2}}\n", 11,
			"a key with no value",
		},
		{usual + "    retain: 7\n", 11, "with its unit"},
		{usual + "    on_keyless: maybe\n", 11, "write follow"},
		{usual + "    exclude: public.a\n", 11, "source.namespace.table"},
		{usual + "    exclude: db.public.a,b\n", 11, "in a list"},
		{usual + "    exclude: db.public.tmp_%\n", 11, "only wildcard"},
		{usual + "    tables: {other.a: {keys: [id]}}\n", 11, "does not select"},
		{usual + "    tables: {a: {keys: [id]}}\n", 11, "not namespace.table"},
		{usual + "    tables: {public.a: {}, 'public.\"a\"': {}}\n", 11, "twice"},
		{usual + "    tables: {public.a: {stored_as_scd_type: 1, track_history_column_list: [a]}}\n", 11, "Type 1"},
		{usual + "    tables: {public.a: {mask: {email: 'left('}}}\n", 11, "email"},
		{usual + "    mask: {email: hmac}\nmask_key: abc\n", 12, "too short"},
		{usual + "memory: 1MiB\n", 11, "64MiB"},
		{usual + "memory: 1,5GiB\n", 11, "not a size"},
		{usual + "listen: 7420\n", 11, "host:port"},
		{usual + "state: ${VARVE_TEST_UNSET}\n", 11, "VARVE_TEST_UNSET, which is not set"},
		{usual + "state: ${A:?b}\n", 11, "does not begin a variable"},
		{usual + "state: “a”\n", 11, "curly"},
		{edited("name: shop\n", ""), 1, "no name"},
		{edited("    auto_cdc: {}\n", ""), 7, "no auto_cdc"},
		{edited("{}", "{column_list: [a], except_column_list: [b]}"), 10, "both given"},
		{edited("{}", "{stored_as_scd_type: 1, track_history_except_column_list: [b]}"), 10, "Type 1"},
		{edited("{}", "{stored_as_scd_type: 3}"), 10, "from 1 to 2"},
		{edited("{}", "{keys: []}"), 10, "empty list"},
		{edited("{}", "{keys: [a, a]}"), 10, "twice"},
		{edited("{}", "{sequence_by: [a]}"), 10, "for file and Kafka sources"},
		{edited("{}", "{ignore_null_updates: true}"), 10, "for file and Kafka sources"},
		{usual + "    on_bad_record: quarantine\n", 11, "for file and Kafka sources"},
		{usual + "    tables: {public.a: {late_events: 7d}}\n", 11, "for file and Kafka sources"},
		{edited("db.public.*", "db"), 8, "db.public.*"},
		{edited("iceberg, warehouse: ./warehouse", "console"), 9, "cannot change"},
		{edited("iceberg, warehouse: ./warehouse", "kafka, brokers: [a]"), 9, "cannot change"},
		{edited("{}", "{metadata_columns: [place]}"), 10, "start_op or end_op"},
		{edited("into: lake", "into: lake.a.b"), 9, "names one table"},
		{edited("into: lake", "into: lake._varve"), 9, "Varve's own"},
		{edited("into: lake", "into: pond"), 9, "use lake"},
		{edited("db.public.*\n    into: lake", "[db.a.t, db.b.t]\n    into: lake.c"), 9, "same name"},
		{edited("db.public.*", "bd.public.*"), 8, "use db"},
		{edited("db.public.*", `db.public."a`), 8, "not closed"},
		{edited("postgres", "oracle"), 3, "unknown type"},
		{edited("targets:", "  two: {type: postgres, url: \"${DATABASE_URL}\"}\ntargets:"), 4, "same slot"},
		{edited(`"${DATABASE_URL}"`, "${DATABASE_URL}"), 3, "needs quotes"},
		{edited("./warehouse", `"s3://a/b"`), 5, "needs a catalog"},
		{sourceWith("slot: My-Slot"), 3, "lower-case"},
		{sourceWith("manage_publication: maybe"), 3, "true or false"},
		{sourceWith("on_lost_position: skip"), 3, "resync"},
	})
}

type refusal struct {
	text string
	line int
	want string
}

func checkRefusals(t *testing.T, cases []refusal) {
	t.Helper()
	for _, c := range cases {
		_, err := loadSpec(write(t, c.text))
		if !fault.IsUsage(err) {
			t.Errorf("want a usage error with %q, got %v", c.want, err)
			continue
		}
		for _, want := range []string{fmt.Sprintf("varve.yaml:%d: ", c.line), c.want, "\n  fix: "} {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%q is not in: %v", want, err)
			}
		}
	}
}

func TestAllProblemsAreReportedInOrderOfLine(t *testing.T) {
	_, err := loadSpec(write(t, sourceWith("slto: a")+"    trigger: 5\nmemory: much\n"))
	equal(t, regexp.MustCompile(`yaml:\d+`).FindAllString(fmt.Sprint(err), -1), []string{"yaml:3", "yaml:11", "yaml:12"})
}

func TestErrorsHoldNoSecret(t *testing.T) {
	withURL := func(url string) string { return edited(`"${DATABASE_URL}"`, url) }
	for _, text := range []string{
		withURL(`"` + testURL),
		withURL(`"` + testURL + `" x`),
		withURL(`"postgres://a:\xhunter2@h/d" [`),
		withURL("postgres://a:x,hunter2,y@h/d"),
		withURL("postgres://a:x,hunter2@h/d"),
		withURL("*hunter2"),
		withURL("!hunter2 x"),
		withURL(`"postgres://a:${hunter2@h/d"`),
		edited(`{type: postgres, url: "${DATABASE_URL}"}`, testURL),
		edited("type: postgres", `type: "`+testURL+`"`),
		sourceWith(`slot: "${DATABASE_URL}"`),
		sourceWith("password: hunter2"),
		usual + "state: " + testURL,
		usual + "state: |hunter2\n  a\n",
		usual + testURL + "\n",
		usual + "memory: ${VARVE_TEST_UNSET:-hunter2}\n",
	} {
		if _, err := loadSpec(write(t, text)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, for:\n%s", err, text)
		}
	}
}

func TestFilesAreReadHoweverTheyWereSaved(t *testing.T) {
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(usual)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	want := mustLoad(t, usual)
	for _, text := range []string{
		"\uFEFF" + usual,
		strings.ReplaceAll(usual, "\n", "\r\n"),
		strings.ReplaceAll(usual, "\n", " \t\n"),
		utf16(unicode.LittleEndian),
		utf16(unicode.BigEndian),
		"# caf\xe9\n---\n" + usual + "\t\n...\n",
		"%YAML 1.2\n---\n" + usual + "---\n",
		edited("auto_cdc: {}", "auto_cdc:"),
		edited("type: postgres", "type: PostgreSQL, arrays: Text"),
		"\n```yaml\n" + usual + "```\n",
		edited("into: lake", "into: >\n      lake"),
		edited("into: lake", "<<: [{into: lake}, {into: other, from: db.x.y}]"),
		usual + "    on_bad_record: fail\n    on_new_table: include\n    on_table_error: stop\n",
	} {
		got := mustLoad(t, text)
		got.Flows[0].Input.Renames = want.Flows[0].Input.Renames // It is a file beside the pipeline's, and each has its own folder.
		equal(t, got.Flows, want.Flows)
		equal(t, got.Sources["db"].Connector, want.Sources["db"].Connector)
	}
}

func TestVariablesExpandOnceAndAreNotYAML(t *testing.T) {
	t.Setenv("VARVE_TEST_ODD", "a: ${B} #\"")
	t.Setenv("VARVE_TEST_EMPTY", "")
	p := mustLoad(t, edited("${DATABASE_URL}", "${VARVE_TEST_ODD}|${VARVE_TEST_EMPTY:-b}|${VARVE_TEST_UNSET:-}|$${C}|$D"))
	equal(t, p.Sources["db"].Connector.(*connectors.Postgres).URL, "a: ${B} #\"|b||${C}|$D")
}

func TestTargetsLoadWithoutTheVariablesOfSources(t *testing.T) {
	path := write(t, edited("DATABASE_URL", "VARVE_TEST_UNSET"))
	p, err := load(path, (*loader).readTargets)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, p.Targets["lake"].Tables.(*connectors.Iceberg).Warehouse, filepath.Join(filepath.Dir(path), "warehouse"))
}

func TestSourceOptionsAreRead(t *testing.T) {
	text := sourceWith("slot: s, publication: P, manage_publication: false, copy_connections: 2, arrays: list, " +
		"decimal_nan: null")
	p := mustLoad(t, strings.TrimPrefix(text, "name: shop\n"))
	equal(t, p.Sources["db"].Connector.(*connectors.Postgres).Options, postgres.Options{
		URL: testURL, Slot: "s", Publication: "P", CopyConnections: 2, ArraysAsLists: true, NaNAsNull: true,
	})
}

func TestEveryNameGivesAValidSlotOfItsOwn(t *testing.T) {
	slots := map[string]bool{}
	for _, name := range []string{"My-Shop", "店", "家", strings.Repeat("x", 70), strings.Repeat("x", 71)} {
		slot := mustLoad(t, edited("shop", name)).Sources["db"].Connector.(*connectors.Postgres).Slot
		if slots[slot] || !regexp.MustCompile(`^varve_[a-z0-9_]{1,57}$`).MatchString(slot) {
			t.Errorf("%s gave %s", name, slot)
		}
		slots[slot] = true
	}
	equal(t, slots["varve_my_shop"], true)
}

func TestPatternsSelectTables(t *testing.T) {
	f := mustLoad(t, edited("db.public.*\n    into: lake", `
      - db.public.order_*
      - db.*.a*b*b
      - db.public."My.Table"
      - db.public."*"""
      - db.public.order_old
    exclude: db.*.*_old
    into: lake.shop`)).Flows[0]
	for name, want := range map[string]bool{
		"order_": true, "order_lines": true, "Order_lines": false, "order_old": false, "orders": false,
		"abb": true, "ab": false, "axbxb": true, "My.Table": true, "MyxTable": false, `*"`: true, `x"`: false,
	} {
		if f.Input.Selects(table("public", name)) != want {
			t.Errorf("selects %s: want %v", name, want)
		}
	}
	equal(t, f.Input.Named(), []record.Name{table("public", "My.Table"), table("public", `*"`)})
	equal(t, f.Into[0].Place(table("public", "a")), table("shop", "a"))
}

func TestOverridesReplaceBothListsOfAPair(t *testing.T) {
	f := mustLoad(t, edited("{}",
		"{keys: id, except_column_list: [007, no, 1.50], track_history_column_list: [b]}")+`    tables:
      public.a: &narrow {column_list: [id, b], track_history_except_column_list: []}
      public."b.c":
        <<: *narrow
        column_list: [x]
        keys: [x]
      public.d: {stored_as_scd_type: 1}
`).Flows[0]
	equal(t, f.Input.TableOptions(table("public", "a")), spec.AutoCDC{
		Keys: []string{"id"}, StoredAsSCDType: 2, ColumnList: []string{"id", "b"}, TrackHistoryExceptColumnList: []string{},
	})
	equal(t, f.Input.TableOptions(table("public", "b.c")), spec.AutoCDC{
		Keys: []string{"x"}, StoredAsSCDType: 2, ColumnList: []string{"x"}, TrackHistoryExceptColumnList: []string{},
	})
	equal(t, f.Input.TableOptions(table("public", "d")),
		spec.AutoCDC{Keys: []string{"id"}, StoredAsSCDType: 1, ExceptColumnList: []string{"007", "no", "1.50"}})
}

func TestDamagedFilesAreLoadedOrRefused(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	path := write(t, "")
	const marks = "&*!|>?:-[]{},\"'#%<\n \\"
	for range 3000 {
		text := []byte(usual)
		for range 1 + random.IntN(3) {
			text[random.IntN(len(text))] = marks[random.IntN(len(marks))]
		}
		if err := os.WriteFile(path, text[:len(text)-random.IntN(12)], 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := loadSpec(path); err != nil && !fault.IsUsage(err) {
			t.Fatalf("%v, for:\n%s", err, text)
		}
	}
}
