package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/targets/iceberg"
)

// These tests hold guarantee 9: a flow or a destination that fails, or lags, does so alone.

const (
	salesTable   = "CREATE TABLE sales (id int PRIMARY KEY, amt int); INSERT INTO sales VALUES (1, 10), (2, 20)"
	salesHistory = "  history: {from: db.NS.*, trigger: 50ms, auto_cdc: {}, into: lake}\n"
)

// ratioFlow returns a view over the sales, which fails at an amount of zero unless its divisor sees to that.
func ratioFlow(divisor string) string {
	return fmt.Sprintf("  ratios: {from: db.NS.sales, trigger: 50ms, steps: [select: [id, %q]], auto_cdc: {}, "+
		"into: lake.main.ratios}\n", "CAST(100 / "+divisor+" AS int) AS ratio")
}

func (f *sourceFlow) setFlows(t *testing.T, flows string) {
	t.Helper()
	f.Write(t, "varve.yaml", viewFile(f.sourceDatabase, "", flows))
}

// setFlowsAndServer is setFlows with one more target, which is called server.
func (f *sourceFlow) setFlowsAndServer(t *testing.T, server *testenv.Database, flows string) {
	t.Helper()
	f.Write(t, "varve.yaml", withServerTarget(viewFile(f.sourceDatabase, "", flows), server))
}

func withServerTarget(file string, server *testenv.Database) string {
	return strings.Replace(file, "targets:\n",
		fmt.Sprintf("targets:\n  server: {type: postgres, url: %q}\n", server.URL), 1)
}

// laterGaps returns the gaps in the warehouse that began after their tables' first copies, as "table: reason".
func (f *sourceFlow) laterGaps(t *testing.T) (texts []string) {
	t.Helper()
	target, err := iceberg.New(iceberg.Options{Warehouse: filepath.Join(f.Dir, "warehouse")})
	guaranteeCheck(t, err)
	defer target.Close()
	gaps, err := target.Gaps(t.Context())
	guaranteeCheck(t, err)
	for _, gap := range gaps {
		if gap.To == 0 {
			gap.Reason += " (open)"
		}
		if gap.From != 0 {
			texts = append(texts, gap.Table.Table+": "+gap.Reason)
		}
	}
	return texts
}

func (f *sourceFlow) wantLaterGaps(t *testing.T, want ...string) {
	t.Helper()
	if got := f.laterGaps(t); !slices.Equal(got, want) {
		t.Fatalf("the gaps are %q, want %q", got, want)
	}
}

func awaitLog(t *testing.T, daemon *testenv.Process, text string) {
	t.Helper()
	daemon.Await(t, "the log to say: "+text, func() bool { return strings.Contains(daemon.Log(), text) })
}

func TestAViewThatFailsStopsAloneAndIsMendedWithNoGap(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db sourceDatabase) {
		f := newViewFlow(t, db, salesHistory+ratioFlow("amt"), salesTable)
		f.capture(t)
		daemon := f.Start(t, "run")
		f.commit(t, "UPDATE sales SET amt = 0 WHERE id = 1")
		awaitLog(t, daemon, "a flow has stopped")
		f.commit(t, "UPDATE sales SET amt = 50 WHERE id = 2", "UPDATE sales SET amt = 25 WHERE id = 2")
		f.awaitRow(t, daemon, "sales", "amt = 25")
		daemon.Stop(t)

		f.commit(t, "INSERT INTO sales VALUES (3, 100)")
		f.stops(t, "ratios", "nullif")
		f.wantRows(t, "id amt", []string{"query", "sales"}, "1 0", "2 25", "3 100")

		f.setFlows(t, salesHistory+ratioFlow("nullif(amt, 0)"))
		f.Run(t, "check")
		wantNoCopy(t, f.capture(t).Stderr)
		f.wantHistory(t, "ratios", "id ratio",
			"1 10 [0,1)", "1 NULL [1,)", "2 5 [0,2)", "2 2 [2,3)", "2 4 [3,)", "3 1 [4,)")
		f.wantLaterGaps(t)
		f.Run(t, "verify")
	})
}

func TestAViewThatStopsInAGapEndsItOnceItIsMended(t *testing.T) {
	t.Parallel()
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), salesHistory+ratioFlow("amt"), salesTable,
		"CREATE TABLE other (id int PRIMARY KEY)")
	f.capture(t)
	daemon := f.Start(t, "run")
	awaitLog(t, daemon, "following the log")
	keepsCopyWaiting := f.connect(t)
	guaranteeCheck(t, keepsCopyWaiting("BEGIN; INSERT INTO other VALUES (1)"))
	f.commit(t, "ALTER TABLE sales ALTER amt TYPE bigint", "UPDATE sales SET amt = 50 WHERE id = 2")
	daemon.Await(t, "the view's gap", func() bool {
		return slices.ContainsFunc(f.laterGaps(t), func(gap string) bool { return strings.HasPrefix(gap, "ratios:") })
	})
	f.commit(t, "UPDATE sales SET amt = 0 WHERE id = 1")
	awaitLog(t, daemon, "a flow has stopped")
	guaranteeCheck(t, keepsCopyWaiting("COMMIT"))
	f.commit(t, "ALTER TABLE sales ALTER amt TYPE numeric(30,1)", "UPDATE sales SET amt = 7.5 WHERE id = 2")
	daemon.Stop(t)
	f.stops(t, "ratios")

	f.setFlows(t, salesHistory+ratioFlow("nullif(amt, 0)"))
	f.capture(t)
	f.wantWhole(t)
}

func TestWhatIsHeldForAStoppedViewIsBounded(t *testing.T) {
	t.Parallel()
	const bound = "backlog: 1MiB\n"
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), salesHistory+ratioFlow("amt")+bound, salesTable)
	f.capture(t)
	f.commit(t, "UPDATE sales SET amt = 0 WHERE id = 1",
		"INSERT INTO sales SELECT n, 50 FROM generate_series(3, 60000) n",
		"DELETE FROM sales WHERE id > 3")
	f.stops(t, "no more changes are kept", "nullif")
	f.wantRows(t, "id amt", []string{"query", "sales"}, "1 0", "2 20", "3 50")

	f.setFlows(t, salesHistory+ratioFlow("nullif(amt, 0)")+bound)
	f.capture(t)
	f.wantHistory(t, "ratios", "id ratio", "1 10 [0,1)", "1 NULL [1,)", "2 5 [0,)", "3 2 [1,)")
	f.wantLaterGaps(t, "ratios: the flow was stopped")
}

func TestAViewWhoseColumnIsDroppedStopsAloneAtARestartToo(t *testing.T) {
	t.Parallel()
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), salesHistory+ratioFlow("amt"), salesTable)
	f.capture(t)
	f.commit(t, "ALTER TABLE sales DROP amt", "INSERT INTO sales VALUES (3)")
	for range 2 {
		if result := f.Try(t, "run", "--once"); result.Status == 0 || !strings.Contains(result.Stderr, `"amt"`) {
			t.Fatalf("%+v", result)
		}
		f.wantRows(t, "id", []string{"query", "sales"}, "1", "2", "3")
	}
	f.setFlows(t, salesHistory+ratioFlow("id"))
	f.capture(t)
	f.wantRows(t, "id ratio", []string{"query", "ratios"}, "1 100", "2 50", "3 33")
}

func TestAViewGoesOnWhenTheColumnThatItSumsGetsMoreDecimals(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db sourceDatabase) {
		const total = "  total: {from: db.NS.t, steps: [aggregate: {group_by: [g], select: [sum(amt) AS amt]}], " +
			"auto_cdc: {}, into: lake.main.total}\n"
		f := newViewFlow(t, db, salesHistory+total,
			"CREATE TABLE t (id int PRIMARY KEY, g int, amt decimal(10, 2)); INSERT INTO t VALUES (1, 1, 1.25), (2, 1, 2)")
		f.capture(t)
		widen := "ALTER TABLE t ALTER amt TYPE decimal(12, 4)"
		if db.kind == "mysql" {
			widen = "ALTER TABLE t MODIFY amt decimal(12, 4)"
		}
		f.commit(t, widen, "INSERT INTO t VALUES (3, 1, 0.0001)")
		f.Run(t, "check")
		f.capture(t)
		f.capture(t, "DELETE FROM t WHERE id = 2")
		f.wantRows(t, "g amt", []string{"query", "total"}, "1 1.2501")
		f.Run(t, "verify")
	})
}

func TestADestinationThatIsDownHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), "", salesTable)
	f.setFlowsAndServer(t, server.NewDatabase(t),
		"  history: {from: db.NS.*, trigger: 50ms, auto_cdc: {}, into: [server, lake]}\n")
	f.capture(t)
	daemon := f.Start(t, "run")
	change := func(amount int) {
		f.commit(t, fmt.Sprint("UPDATE sales SET amt = ", amount, " WHERE id = 1"))
		f.awaitRow(t, daemon, "lake.public.sales", fmt.Sprint("amt = ", amount))
	}
	change(11)
	server.Stop(t)
	for amount := 12; amount < 17; amount++ {
		change(amount)
	}
	daemon.Kill()
	daemon = f.Start(t, "run")
	change(17)
	server.Start(t)
	f.awaitRow(t, daemon, "server.public.sales", "amt = 17")
	daemon.Stop(t)

	const columns = "id amt __START_AT __END_AT"
	versions := f.texts(t, columns, "history", "lake.public.sales")
	if len(versions) != 9 {
		t.Fatalf("the history is %q", versions)
	}
	f.wantRows(t, columns, []string{"history", "server.public.sales"}, versions...)
	f.wantLaterGaps(t)
}

func TestEachFlowKeepsItsTriggerAndCanRunAlone(t *testing.T) {
	t.Parallel()
	const flows = `  slow: {from: db.NS.*, trigger: 1h, auto_cdc: {}, into: lake}
  quick: {from: db.NS.*, trigger: real-time, auto_cdc: {}, into: file}`
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), flows, salesTable)
	f.capture(t)
	amounts := func(table string, want ...string) {
		t.Helper()
		f.wantRows(t, "amt", []string{"history", table, "--where", "id = 1"}, want...)
	}
	daemon := f.Start(t, "run")
	awaitLog(t, daemon, "following the log")
	for _, amount := range []string{"11", "12"} {
		f.commit(t, "UPDATE sales SET amt = "+amount+" WHERE id = 1")
		f.awaitRow(t, daemon, "file.public.sales", "amt = "+amount)
	}
	// The first change may have come in time for the commit that a writer makes as it starts.
	f.wantRows(t, "amt", []string{"history", "lake.public.sales", "--where", "amt = 12"})
	daemon.Stop(t)
	amounts("lake.public.sales", "10", "11", "12")

	f.commit(t, "UPDATE sales SET amt = 13 WHERE id = 1")
	f.Run(t, "run", "--once", "--flow", "quick")
	amounts("file.public.sales", "10", "11", "12", "13")
	amounts("lake.public.sales", "10", "11", "12")
	f.Run(t, "run", "--once", "--flow", "slow")
	amounts("lake.public.sales", "10", "11", "12", "13")
	f.wantLaterGaps(t)
}

func TestATableIsSuspendedBesideOtherFlowsAndDestinations(t *testing.T) {
	t.Parallel()
	const flows = `  history: {from: db.NS.*, auto_cdc: {}, on_table_error: suspend, on_new_column: fail, into: [lake, file]}
`
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), flows+ratioFlow("amt"), salesTable,
		"CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)")
	f.capture(t)
	suspended := f.capture(t, "ALTER TABLE other ADD v int", "INSERT INTO other VALUES (2, 2)",
		"INSERT INTO sales VALUES (3, 1)")
	pgContains(t, suspended.Stderr, "the table is suspended")
	f.capture(t, "INSERT INTO other VALUES (3, 3)", "INSERT INTO sales VALUES (4, 1)")
	for _, target := range []string{"lake.public.", "file.public."} {
		f.wantRows(t, "id", []string{"query", target + "sales"}, "1", "2", "3", "4")
		f.wantRows(t, "id", []string{"query", target + "other"}, "1")
	}

	f.setFlows(t, strings.Replace(flows, "on_new_column: fail, ", "", 1)+ratioFlow("amt"))
	f.Run(t, "resync")
	for _, target := range []string{"lake.public.", "file.public."} {
		f.wantRows(t, "id v", []string{"query", target + "other"}, "1 NULL", "2 2", "3 3")
	}
	if gaps := f.laterGaps(t); len(gaps) != 1 || !strings.HasPrefix(gaps[0], "other: ") ||
		strings.Contains(gaps[0], "(open)") {
		t.Errorf("the gaps are %q", gaps)
	}
	f.Run(t, "verify")
}

func TestForgetBesideAViewNeedsNoSource(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	const names = "  names: {from: db.NS.people, steps: [select: [id, upper(name) AS name]], auto_cdc: {}, into: " +
		"lake.main.names}\n"
	f := newViewFlow(t, postgresSource(t, server), salesHistory+names,
		"CREATE TABLE people (id int PRIMARY KEY, name text); INSERT INTO people VALUES (1, 'SECRET-ONE'), (2, 'KEPT')")
	f.capture(t)
	server.Stop(t)
	f.Run(t, "forget", "people", "--key", "id=1", "--yes")
	f.Run(t, "forget", "names", "--key", "id=1", "--yes")
	wantNowhere(t, f.Dir, "SECRET-")
	server.Start(t)
	f.capture(t, "INSERT INTO people VALUES (3, 'NEW')")
	f.wantRows(t, "id name", []string{"query", "names"}, "2 KEPT", "3 NEW")
	f.wantLaterGaps(t)
}

func TestAResyncOfSeveralDestinationsRepairsEachAsItNeeds(t *testing.T) {
	t.Parallel()
	const flows = "  history: {from: db.NS.*, auto_cdc: {metadata_columns: [start_op]}, into: [lake, file]}\n"
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), flows, salesTable, "INSERT INTO sales VALUES (3, 30)")
	f.capture(t)
	table := f.inSQLite(t, "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB '*sales'")
	f.inSQLite(t, "UPDATE "+table+" SET amt = 0 WHERE id = 1; UPDATE "+table+" SET id = 9 WHERE id = 2")
	guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve", "flows", "history+file")))
	f.Run(t, "resync")
	f.wantHistory(t, "lake.public.sales", "id amt", "1 10 [0,)", "2 20 [0,)", "3 30 [0,)")
	f.wantHistory(t, "file.public.sales", "id amt __START_OP",
		"1 0 copy [0,1)", "1 10 resync [1,)", "2 20 resync [1,)", "3 30 copy [0,)", "9 20 copy [0,1)")
	f.Run(t, "verify")
}

func TestALockTimeoutInTheTargetIsOutlastedAtTheStart(t *testing.T) {
	t.Parallel()
	target := testenv.MySQL(t, testenv.MariaDB, testenv.WithMySQLFlags("--innodb-lock-wait-timeout=1")).NewDatabase(t)
	p := testenv.NewPipeline(t, strings.Replace(eventsAndLake, "type: sqlite, path: ./out.db",
		fmt.Sprintf("type: mysql, url: %q", target.URL), 1)+
		"  f: {from: in, auto_cdc: {keys: [id], sequence_by: [at]}, into: db}")
	addEvents(t, p, "1", "1 a 10:00")
	p.Run(t, "run", "--once")

	other := target.Connect(t)
	for _, statement := range []string{"BEGIN", "SELECT * FROM _varve_progress FOR UPDATE"} {
		_, err := other.Execute(statement)
		guaranteeCheck(t, err)
	}
	addEvents(t, p, "2", "1 b 10:01")
	run := p.Start(t, "run", "--once")
	awaitLog(t, run, "starting again")
	guaranteeCheck(t, other.Rollback())
	if result := run.Wait(t); result.Status != 0 {
		t.Fatalf("%+v", result)
	}
	wantTable(t, p, "in", "id v", "1 b")
}

func TestAStoppedViewKeepsItsVersionsThroughANewColumnAndANewNeighbour(t *testing.T) {
	t.Parallel()
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), salesHistory+ratioFlow("amt"), salesTable)
	f.capture(t)
	f.commit(t, "UPDATE sales SET amt = 0 WHERE id = 1", "ALTER TABLE sales ADD note text",
		"UPDATE sales SET amt = 50 WHERE id = 1")
	f.stops(t, "nullif")
	pgContains(t, f.Run(t, "verify").Stdout, "its flow has stopped")
	f.setFlows(t, salesHistory+ratioFlow("amt")+totalsFlow("id > 0"))
	f.stops(t, "nullif")
	f.Run(t, "resync", "sales")

	f.setFlows(t, salesHistory+ratioFlow("nullif(amt, 0)")+totalsFlow("id > 0"))
	f.capture(t)
	f.wantHistory(t, "ratios", "id ratio", "1 10 [0,1)", "1 NULL [1,2)", "1 2 [2,)", "2 5 [0,)")
	f.wantLaterGaps(t)
}

func TestAMaskThatComesWithAnEditCoversTheRowsThatAreKept(t *testing.T) {
	t.Parallel()
	const view = "  v: {from: db.NS.t, %ssteps: [select: [%s]], auto_cdc: {}, into: lake.main.v}\n"
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), fmt.Sprintf(view, "", "id, length(email) AS size"),
		"CREATE TABLE t (id int PRIMARY KEY, email text); INSERT INTO t VALUES (1, 'SECRET-ONE')")
	f.capture(t)
	f.setFlows(t, fmt.Sprintf(view, "mask: {email: hmac}, ", "id, email"))
	f.capture(t)
	if history := f.Run(t, "history", "v").Stdout; strings.Contains(history, "SECRET") ||
		len(f.Rows(t, "history", "v")) != 2 {
		t.Errorf("the history is\n%s", history)
	}
}

func TestAStoppedViewShowsHowFarItCame(t *testing.T) {
	t.Parallel()
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)),
		salesHistory+ratioFlow("amt")+"listen: "+testenv.FreeAddress(t), salesTable)
	f.capture(t)
	daemon := f.Start(t, "run")
	f.commit(t, "UPDATE sales SET amt = 0 WHERE id = 1")
	f.awaitRow(t, daemon, "sales", "amt = 0")
	failedAt := f.Rows(t, "history", "sales", "--where", "amt = 0")[0].Time(t, "__START_AT")
	rows := f.Try(t, "status", "--format", "json").Stdout
	for line := range strings.Lines(rows) {
		var row testenv.Row
		guaranteeCheck(t, json.Unmarshal([]byte(line), &row))
		if strings.Contains(line, `"ratios"`) && row.Text("state") == "failed" &&
			row.Time(t, "complete_through").Before(failedAt) {
			return
		}
	}
	t.Errorf("the view failed at %v, and the status is\n%s", failedAt, rows)
}

// MySQL dates a commit to the second, so a copy in that second moves the stamps of the commits after it.
func TestTheLogIsReadAgainForADestinationThatLagsWhenTheStateIsLost(t *testing.T) {
	t.Parallel()
	const flows = `  quick: {from: db.NS.*, trigger: real-time, auto_cdc: {}, into: file}
  slow: {from: db.NS.*, trigger: 1h, auto_cdc: {}, into: lake}`
	db := mysqlSource(testenv.MySQL(t, testenv.MariaDB).NewDatabase(t))
	f := newViewFlow(t, db, flows, salesTable, "CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)")
	f.capture(t)
	at := time.Now().Unix()
	setAmount := func(amount int) {
		f.commit(t, fmt.Sprint("SET timestamp = ", at, "; UPDATE sales SET amt = ", amount, " WHERE id = 1"))
	}
	setAmount(11)
	f.commit(t, fmt.Sprint("SET timestamp = ", at, "; ALTER TABLE other ADD n int DEFAULT (7)"))
	f.Run(t, "run", "--once", "--flow", "quick")
	setAmount(12)
	f.Run(t, "run", "--once", "--flow", "quick")

	guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve")))
	setAmount(13)
	f.capture(t)
	for _, target := range []string{"file.", "lake."} {
		f.wantRows(t, "amt", []string{"history", target + db.namespace + ".sales", "--where", "id = 1"}, "10",
			"11", "12", "13")
	}
	f.Run(t, "verify")
}

func TestAResyncOfAllTablesRepairsAViewToo(t *testing.T) {
	t.Parallel()
	const view = "  v: {from: db.NS.sales, steps: [where: id > 0], auto_cdc: {}, into: file.main.v}\n"
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), salesHistory+view, salesTable,
		"CREATE TABLE other (id int PRIMARY KEY)")
	f.capture(t)
	f.inSQLite(t, "UPDATE v SET amt = 0 WHERE id = 1")
	guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve", "flows", "v")))
	f.Fails(t, 3, nil, "verify")
	f.Run(t, "resync")
	f.wantHistory(t, "v", "id amt", "1 0 [0,1)", "1 10 [1,)", "2 20 [0,)")
}

func TestANewMaskIsRefusedWhileAFeedsRecordsWaitWithoutIt(t *testing.T) {
	testenv.SkipIfShort(t)
	k := testenv.Kafka(t)
	topic := k.Topic(t, 1)
	p := testenv.NewPipeline(t, "")
	setFlow := func(mask, divisor string) {
		p.Write(t, "varve.yaml", fmt.Sprintf(`name: %s
sources:
  in: {type: kafka, brokers: [%q], topics: [%s], format: json, columns: {id: bigint, email: string}}
targets:
  lake: {type: iceberg, warehouse: ./warehouse}
flows:
  ids: {from: in, steps: [select: [id]], into: lake}
  v: {from: in, %ssteps: [select: [email, "CAST(10 / %s AS int) AS n"]], into: lake}
`, topic, k.Brokers[0], topic, mask, divisor))
	}
	setFlow("", "id")
	k.Send(t, topic, 0, `{"id":1,"email":"a"}`)
	p.Run(t, "run", "--once")
	k.Send(t, topic, 0, `{"id":0,"email":"b"}`)
	p.Fails(t, 1, []string{"nullif"}, "run", "--once")

	setFlow("mask: {email: null}, ", "nullif(id, 0)")
	p.Fails(t, 1, nil, "check")
	p.Fails(t, 2, []string{"other masks", "--full-refresh v"}, "run", "--once")
	wantTable(t, p, "v", "email n", "a 10")
	p.Run(t, "run", "--once", "--full-refresh", "v")
	wantTable(t, p, "v", "email n", "NULL 10", "NULL NULL")
}

func TestAnEditOverEnvelopesIsRefusedWithANewMask(t *testing.T) {
	testenv.SkipIfShort(t)
	const file = `sources: {in: {type: file, path: ./in/*.jsonl, format: debezium-json}}
targets: {lake: {type: iceberg, warehouse: ./warehouse}}
flows: {v: {from: in, keys: [id], %ssteps: [select: [%s]], into: lake.main.v}}
`
	p := testenv.NewPipeline(t, fmt.Sprintf(file, "", "id, length(email) AS size"))
	p.Write(t, "in/1.jsonl",
		`{"op":"c","after":{"id":1,"email":"SECRET"},"source":{"schema":"s","table":"t","lsn":1,"ts_ms":1}}`+"\n")
	p.Run(t, "run", "--once")
	p.Write(t, "varve.yaml", fmt.Sprintf(file, "mask: {email: null}, ", "id, email"))
	p.Fails(t, 2, []string{"--full-refresh"}, "run", "--once")
	p.Run(t, "run", "--once", "--full-refresh", "v")
	wantTable(t, p, "main.v", "id email", "1 NULL")
}
