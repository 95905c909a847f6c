package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestADbtSnapshotIsImportedUnderARunningFlow(t *testing.T) {
	t.Parallel()
	wantInGuide(t, "import.md", "import", "varve.yaml")
	p := example(t, "import")
	db := testenv.Postgres(t).NewDatabase(t)
	tables, err := os.ReadFile(filepath.Join(p.Dir, "shop.sql"))
	if err != nil {
		t.Fatal(err)
	}
	db.Exec(t, string(tables))
	p.Env = []string{"DATABASE_URL=" + db.URL}
	command := []string{"import", "customers", "--from", "db.snapshots.customers", "--time-zone", "Europe/Paris"}
	p.Fails(t, 0, []string{"6 rows: 5 versions of 4 keys", "nothing was written"}, append(command, "--dry-run")...)
	if slots := testenv.QueryValue[int](t, db,
		"SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"); slots > 0 {
		t.Error("the dry run made a slot")
	}
	daemon := p.Start(t, "run")
	await := func(text string) {
		daemon.Await(t, text, func() bool { return strings.Contains(p.Try(t, "query", "customers").Stdout, text) })
	}
	await("team")
	seam := p.Rows(t, "history", "customers")[0].Time(t, "dbt_valid_from")
	db.Exec(t, "UPDATE customers SET plan = 'gold' WHERE id = 2")
	await("gold")
	p.Fails(t, 0, []string{"the daemon is running", "Added 4 versions to public.customers, and joined 1"}, command...)
	db.Exec(t, "UPDATE customers SET plan = 'max' WHERE id = 1")
	await("max")
	p.Fails(t, 0, []string{"Added 0 versions", "Passed over 5"}, command...)
	daemon.Stop(t)

	for instant, want := range map[string]string{
		"2022-12-31T22:59:59Z": "", "2022-12-31T23:00:00Z": "1 free", "2023-06-01": "1 free, 2 free, 3 pro",
		"2024-03-01": "1 free, 2 free, 4 free",
		seam.Add(-time.Microsecond).Format(time.RFC3339Nano): "1 pro, 2 free, 4 free",
		seam.Format(time.RFC3339Nano):                        "1 pro, 2 team, 5 free", "now": "1 max, 2 gold, 5 free",
	} {
		if got := strings.Join(printed(t, p, "id plan", "query", "customers", "--as-of", instant), ", "); got != want {
			t.Errorf("as of %s the rows are %s, want %s", instant, got, want)
		}
	}
	pgSame(t, "the versions", printed(t, p, "id plan __START_OP", "history", "customers"), []string{
		"1 free import", "1 max update", "1 pro import", "2 free import", "2 gold update", "2 team copy", "3 pro import",
		"4 free import", "5 free copy"})
	if emails := slices.Compact(printed(t, p, "email", "history", "customers", "--where", "id = 2")); len(emails) != 1 ||
		strings.Contains(emails[0], "@") {
		t.Errorf("one address is stored as %q", emails)
	}
	p.Fails(t, 0, []string{"was imported"}, "query", "customers", "--as-of", "2023-06-01")
	p.Fails(t, 0, []string{"begins at 2022-12-31T23:00:00Z"}, "query", "customers", "--as-of", "2020-01-01")
	p.Run(t, "verify")
	if got := runPython(t, p, `from pyiceberg.catalog.sql import SqlCatalog
import glob
table = SqlCatalog("varve", uri="sqlite:///" + glob.glob("warehouse/*.db")[0]).load_table("public.customers")
print(*sorted(table.scan("dbt_valid_from <= '2023-06-01T00:00:00+00:00' and dbt_valid_to > '2023-06-01T00:00:00+00:00'").to_arrow()["id"].to_pylist()))`); got != "1 2 3\n" {
		t.Errorf("PyIceberg read %s", got)
	}
}

func TestAnImportBeforeGoingLiveIsWholeInEveryTarget(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	maria := testenv.MySQL(t, testenv.MariaDB)
	old := maria.NewDatabase(t)
	old.Exec(t, "CREATE TABLE old (ID int, V text, doc text, since datetime, until datetime, extra int);"+
		`INSERT INTO old VALUES (1, 'a', NULL, '1970-01-01', '2020-01-01', 0), (1, 'b', '{"b": 1, "a": 2}', '2020-01-01', '9999-12-31', 0), (2, 'c', NULL, '2021-01-01', '9999-12-31', 0)`)
	for name, target := range map[string]string{
		"iceberg":  "{type: iceberg, warehouse: ./warehouse, format_version: 3}",
		"sqlite":   "{type: sqlite, path: ./t.db}",
		"postgres": fmt.Sprintf("{type: postgres, url: %q}", server.NewDatabase(t).URL),
		"mysql":    fmt.Sprintf("{type: mysql, url: %q}", maria.NewDatabase(t).URL),
	} {
		t.Run(name, func(t *testing.T) {
			db := server.NewDatabase(t)
			db.Exec(t,
				`CREATE TABLE t (id int PRIMARY KEY, v text, doc json); INSERT INTO t VALUES (1, 'b', '{"b": 1, "a": 2}')`)
			file := fmt.Sprintf("name: %s\nsources: {db: {type: postgres, url: %q}}\ntargets: {out: %s}\nflows:\n  f: "+
				"{from: db.public.t, into: out.%[1]s, auto_cdc: {}}\n",
				testenv.UniqueName(), db.URL, target)
			p := testenv.NewPipeline(t, file)
			p.Fails(t, 0, []string{"does not store them: extra"}, "import", "t", "--from", old.URL, "--table",
				old.Name+".old", "--start-at", "since", "--end-at", "until")
			p.Write(t, "varve.yaml",
				strings.Replace(file, "auto_cdc: {}", "auto_cdc: {column_names: {start_at: since, end_at: until}}", 1))
			db.Exec(t, "UPDATE t SET v = 'd'")
			p.Run(t, "run", "--once")
			pgSame(t, "the old versions", printed(t, p, "id v since", "history", "t", "--where", "until IS NOT NULL"),
				[]string{"1 a 1970-01-01T00:00:00Z", "1 b 2020-01-01T00:00:00Z", "2 c 2021-01-01T00:00:00Z"})
			wantTable(t, p, "t", "id v", "1 d")
			p.Run(t, "verify")
			p.Run(t, "drop", "--yes")
		})
	}
}

func TestABadHistoryIsReportedByKeyAndNothingIsWritten(t *testing.T) {
	f := newFeed(t, "type: file, path: ./in/*.csv, columns: {id: bigint, v: string, pin: int, seq: bigint}",
		"auto_cdc: {keys: [id], sequence_by: [seq], mask: {pin: hmac}}")
	f.Write(t, "old.csv",
		"id,v,__START_AT,__END_AT\n1,a,1,5\n1,b,4,\n2,a,1,\n2,b,2,\n3,a,5,4\n4,a,,\n,a,1,\n5,a,1,2\n5,b,2,2\n5,c,2,\n")
	faults := []string{
		"id=1: the row from 4 overlaps the one from 1 to 5", "id=2: two rows are open", "id=3: the row from 5 ends before",
		"id=4: a row has no start", "is NULL", "5 of the 10",
	}
	f.Fails(t, 1, faults, "import", "feed", "--from", "old.csv", "--dry-run")
	f.Fails(t, 1, faults, "import", "feed", "--from", "old.csv")
	f.Fails(t, 2, []string{"no column since", "its columns are id, v"}, "import", "feed", "--from", "old.csv",
		"--start-at", "since")
	f.Fails(t, 2, []string{"no file matches"}, "import", "feed", "--from", "absent.csv")
	f.Write(t, "old.csv", "id,pin,__START_AT,__END_AT\n1,secret,1,\n")
	if r := f.Fails(t, 1, []string{"old.csv, line 2", `column "pin"`}, "import", "feed", "--from",
		"old.csv"); strings.Contains(r.Stderr, "secret") {
		t.Errorf("a masked value is in %s", r.Stderr)
	}
	if tables := f.Rows(t, "tables"); len(tables) > 0 {
		t.Errorf("the target has %v", tables)
	}
}

func TestDbtsDeleteMarkersMayRepeatOrLackTheirKey(t *testing.T) {
	f := newFeed(t, "type: file, path: ./in/*.csv, columns: {id: bigint, v: string, seq: bigint}",
		"auto_cdc: {keys: [id], sequence_by: [seq]}")
	const snapshot = `id,v,dbt_valid_from,dbt_valid_to,dbt_is_deleted
1,a,1,5,False
1,a,5,,True
1,a,6,,True
1,a,6,,True
2,b,1,3,False
2,b,3,,True
2,b,4,2,True
2,c,7,,False
,,3,,True
,,4,,True
`
	f.Write(t, "old.csv", snapshot+"2,c,8,,True\n")
	f.Fails(t, 1, []string{"id=2: the delete at 8 falls within the row from 7", "1 of the 11"},
		"import", "feed", "--from", "old.csv")
	f.Write(t, "old.csv", snapshot)
	f.Fails(t, 0, []string{"10 rows: 3 versions of 2 keys"}, "import", "feed", "--from", "old.csv")
	f.wantRows(t, "id v __START_AT __END_AT", []string{"history", "feed"}, "1 a 1 5", "2 b 1 3", "2 c 7 NULL")
}

func TestAFeedGoesOnFromAnImportedHistory(t *testing.T) {
	const old = "id,v,__START_AT,__END_AT\n1,a,1,3\n1,b,3,\n2,c,2,\n3,d,1,4\n4,e,5,999\n"
	for name, steps := range map[string]string{"before": "", "after": "", "steps": "steps: [where: id > 0], "} {
		t.Run(name, func(t *testing.T) {
			f := newFeed(t, "type: file, path: ./in/*.csv, columns: {id: bigint, v: string, seq: bigint}",
				steps+"auto_cdc: {keys: [id], sequence_by: [seq], except_column_list: [seq], metadata_columns: [start_op]}")
			table := map[bool]string{true: "feed", false: "f"}[steps == ""]
			f.Write(t, "old.csv", old)
			live := func() {
				f.Write(t, "in/1.csv", "id,v,seq\n1,b,10\n2,x,10\n3,d,10\n1,y,20\n")
				f.Run(t, "run", "--once")
			}
			if name != "before" {
				live()
			}
			f.Run(t, "import", table, "--from", "old.csv", "--open-at", "999")
			f.Fails(t, 0, []string{"Added 0"}, "import", table, "--from", "old.csv", "--open-at", "999")
			if name == "before" {
				live()
			}
			f.Write(t, "in/2.csv", "id,v,seq\n1,late,6\n4,z,30\n")
			f.Run(t, "run", "--once")
			pgSame(t, "the history",
				printed(t, f.Pipeline, "id v __START_AT __END_AT __START_OP", "history", table), []string{
					"1 a 1 3 import", "1 b 10 20 update", "1 b 3 6 import", "1 late 6 10 update", "1 y 20 NULL update",
					"2 c 2 10 import", "2 x 10 NULL update",
					"3 d 1 4 import", "3 d 10 NULL insert", "4 e 5 30 import", "4 z 30 NULL update"})
		})
	}
}

func TestEnvelopesAndExportsTakeAnImport(t *testing.T) {
	const old = `{"id":1,"v":"a","dbt_valid_from":"1900-01-01"}` + "\n" +
		`{"id":2,"v":"b","dbt_valid_from":"2020-01-01"}` + "\n"
	t.Run("envelopes", func(t *testing.T) {
		f := newFeed(t, "type: file, path: ./in/*.jsonl, format: debezium-json", "auto_cdc: {keys: [id]}")
		const message = `{"op":"c","after":{"id":%d,"v":%q},"source":{"connector":"postgresql","schema":"s","table":"t","lsn":%[1]d,"ts_ms":1700000000000}}` + "\n"
		f.Write(t, "in/1.jsonl", fmt.Sprintf(message, 1, "a"))
		f.Write(t, "old.jsonl", old)
		f.Run(t, "import", "t", "--from", "old.jsonl")
		f.Write(t, "in/2.jsonl", fmt.Sprintf(message, 2, "c"))
		f.Run(t, "run", "--once")
		pgSame(t, "the history", printed(t, f.Pipeline, "v __START_AT __END_AT", "history", "t"),
			[]string{
				"a 1900-01-01T00:00:00Z NULL", "b 2020-01-01T00:00:00Z 2023-11-14T22:13:20Z", "c 2023-11-14T22:13:20Z NULL",
			})
	})
	t.Run("exports", func(t *testing.T) {
		f := newFeed(t, "type: file, path: ./in/*.csv, snapshots: true", "auto_cdc: {keys: [id]}")
		f.Write(t, "in/2024-01-01.csv", "id,v\n1,a\n")
		f.Write(t, "old.jsonl", old)
		f.Run(t, "import", "feed", "--from", "old.jsonl")
		f.Write(t, "in/2024-01-02.csv", "id,v\n2,b\n")
		f.Run(t, "run", "--once")
		pgSame(t, "the history", printed(t, f.Pipeline, "v __START_AT __END_AT", "history", "feed"),
			[]string{"a 1900-01-01 2024-01-02", "b 2020-01-01 2024-01-01", "b 2024-01-02 NULL"})
	})
}

func TestAnImportSurvivesKills(t *testing.T) {
	t.Parallel()
	const keys = 4000
	db := testenv.Postgres(t).NewDatabase(t)
	db.Exec(t,
		fmt.Sprintf(`CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT n, 3 + n %% 2 FROM generate_series(1, %d) AS n;
		CREATE VIEW old AS SELECT id, n AS v, make_date(2020 + n, 1, 1) AS dbt_valid_from, CASE WHEN n < 3 THEN make_date(2021 + n, 1, 1) END AS dbt_valid_to
		FROM t, generate_series(1, 3) AS n`, keys))
	p := testenv.NewPipeline(t,
		fmt.Sprintf("name: %s\nmemory: 64MiB\nsources: {db: {type: postgres, url: %q}}\ntargets: {lake: {type: iceberg, "+
			"warehouse: ./warehouse}}\n"+
			"flows: {f: {from: db.public.t, into: lake, auto_cdc: {}}}\n", testenv.UniqueName(), db.URL))
	p.Run(t, "run", "--once")
	count := func() int { return strings.Count(p.Run(t, "history", "t", "--format", "json").Stdout, "\n") }
	const whole = keys + 2*keys + keys/2
	for wait := time.Duration(0); ; wait = 3*wait + 10*time.Millisecond {
		requests := func() []string {
			found, _ := filepath.Glob(filepath.Join(p.Dir, ".varve/*/*/requests/*.request")) // the pattern is well formed
			return found
		}
		earlier := requests()
		command := p.Start(t, "import", "t", "--from", "db.public.old")
		testenv.Eventually(t, "the request", func() bool { return command.Exited() || !slices.Equal(requests(), earlier) })
		time.Sleep(wait) // to reach another moment of the job
		command.Kill()
		if got := count(); got != keys && got != whole {
			t.Fatalf("after a kill the table has %d versions", got)
		}
		if r := command.Wait(t); r.Status == 0 && wait > 0 {
			break
		} else if r.Status >= 0 {
			t.Fatalf("the command was not killed: %+v", r)
		}
	}
	db.Exec(t, "UPDATE t SET v = 9")
	if log := p.Run(t, "run", "--once").Stderr; count() != whole+keys || strings.Contains(log, "rebuilding") {
		t.Errorf("the table has %d versions, after\n%s", count(), log)
	}
	p.Fails(t, 0, []string{"begins at 2021-01-01"}, "query", "t", "--as-of", "2020-01-01")
	p.Run(t, "verify")
	if left, _ := filepath.Glob(filepath.Join(p.Dir, ".varve/*/*/requests/*.rows")); len(left) > 0 {
		t.Errorf("the state folder still has %s", left)
	}
}

func TestAnImportHeedsForgetAndRetainAndServesAnAsOfJoin(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t).NewDatabase(t)
	db.Exec(t, `CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'now'), (2, 'now');
		CREATE VIEW old (id, v, dbt_valid_from, dbt_valid_to) AS VALUES (1, 'ancient', now() - interval '9 years', now() - interval '5 years'),
			(1, 'old', now() - interval '5 years', NULL), (2, 'forgotten', now() - interval '1 year', NULL)`)
	p := testenv.NewPipeline(t, fmt.Sprintf(`
name: %s
sources: {db: {type: postgres, url: %q}, labels: {type: file, path: labels.csv}}
targets: {lake: {type: iceberg, warehouse: ./warehouse}}
flows:
  f: {from: db.public.t, into: lake, retain: 2y, auto_cdc: {}}
  again: {from: db.public.t, into: lake.other, auto_cdc: {}}
  joined: {from: labels, steps: [asof_join: {table: lake.public.t, keys: [id], at: at}], into: lake}
`, testenv.UniqueName(), db.URL))
	p.Run(t, "run", "--once", "--flow", "f")
	p.Run(t, "forget", "public.t", "--key", "id=2", "--yes")
	p.Fails(t, 0, []string{"Added 1 version", "Passed over 2 that retain"}, "import", "public.t", "--from",
		"db.public.old")
	p.Fails(t, 0, []string{"is before that"}, "query", "public.t", "--as-of", "3 years ago")
	p.Write(t, "labels.csv", "id,at\n1,"+time.Now().AddDate(0, -1, 0).Format(time.RFC3339)+"\n")
	p.Run(t, "run", "--once")
	pgSame(t, "the versions", printed(t, p, "id v", "history", "public.t"), []string{"1 now", "1 old"})
	wantTable(t, p, "joined", "id v", "1 old")
}
