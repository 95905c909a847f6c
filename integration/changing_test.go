package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// These tests change a pipeline file between runs. No change may cost a history anything.

func totalsFlow(condition string) string {
	return fmt.Sprintf("  totals: {from: db.NS.sales, steps: [where: %s, aggregate: {group_by: [amt], "+
		"select: [count(*) AS n]}], auto_cdc: {}, into: lake.main.totals}\n", condition)
}

func historyFlow(name, more, into string) string {
	return fmt.Sprintf("  %s: {from: db.NS.*, auto_cdc: {}, %sinto: [%s]}\n", name, more, into)
}

// wantSameHistory compares every version of two tables.
func wantSameHistory(t *testing.T, p *testenv.Pipeline, table, other string, versions int) {
	t.Helper()
	want := p.Run(t, "history", table, "--format", "csv").Stdout
	got := p.Run(t, "history", other, "--format", "csv").Stdout
	if got != want || strings.Count(want, "\n") != versions+1 {
		t.Fatalf("%s has\n%s\nand %s has\n%s\nwant %d versions", table, want, other, got, versions)
	}
}

func TestAnEditedViewStoresItsDifferencesAndKeepsItsHistory(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db sourceDatabase) {
		f := newViewFlow(t, db, totalsFlow("id > 1"), salesTable)
		f.capture(t)
		f.capture(t, "INSERT INTO sales VALUES (3, 20), (4, 40)")
		f.setFlows(t, totalsFlow("id < 4"))
		f.Run(t, "check")
		wantNoCopy(t, f.capture(t).Stderr)
		f.capture(t, "DELETE FROM sales WHERE id = 1")
		f.wantHistory(t, "totals", "amt n", "10 1 [2,3)", "20 1 [0,1)", "20 2 [1,)", "40 1 [1,2)")
		f.wantLaterGaps(t)
		f.Run(t, "verify")
	})
}

func TestAnAddedDestinationGetsThePast(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db sourceDatabase) {
		sales := "lake." + db.namespace + ".sales"
		added := "file." + db.namespace + ".sales"
		f := newViewFlow(t, db, historyFlow("history", "", "lake"), salesTable)
		f.capture(t)
		f.capture(t, "UPDATE sales SET amt = 11 WHERE id = 1", "INSERT INTO sales VALUES (9, 90)")
		f.Run(t, "forget", "sales", "--key", "id=9", "--yes")

		f.setFlows(t, historyFlow("history", "", "file, lake"))
		f.Run(t, "check")
		wantNoCopy(t, f.capture(t, "UPDATE sales SET amt = amt + 1").Stderr)
		f.capture(t, "DELETE FROM sales WHERE id = 2")
		wantSameHistory(t, f.Pipeline, sales, added, 5)

		t.Log("a flow that publishes, and a view, join them")
		more := "  tail: {from: db.NS.sales, into: out}\n" + totalsFlow("id < 9")
		f.setFlows(t, historyFlow("history", "", "file, lake")+more)
		pgContains(t, f.capture(t).Stdout, `"amt":12`)
		f.capture(t, "UPDATE sales SET amt = 13 WHERE id = 1")
		f.setFlows(t, historyFlow("history", "", "file, lake")+
			strings.Replace(more, "lake.main.totals", "[lake.main.totals, file.main.totals]", 1))
		f.capture(t, "UPDATE sales SET amt = 14 WHERE id = 1")
		wantSameHistory(t, f.Pipeline, "lake.main.totals", "file.main.totals", 3)
		wantSameHistory(t, f.Pipeline, sales, added, 7)
		f.wantLaterGaps(t)
		f.Run(t, "verify")
	})
}

func TestAnAddedDestinationOfAFeedGetsThePastAndPlacesLateEvents(t *testing.T) {
	const flow = "  f: {from: in, auto_cdc: {keys: [id], sequence_by: [at]}, into: [%s]}\n"
	p := newStream(t, fmt.Sprintf(flow, "lake"))
	for i := range 70 { // The list of the files that were read outgrows the checkpoint.
		addEvents(t, p, fmt.Sprint("first", i), "1 a 10:00", "1 c 10:20", "1 c 10:30")
	}
	p.Run(t, "run", "--once")
	p.Write(t, "varve.yaml", eventsAndLake+fmt.Sprintf(flow, "lake, db"))
	addEvents(t, p, "second", "1 b 10:25")
	p.Run(t, "run", "--once")
	wantSameHistory(t, p, "lake.main.in", "db.main.in", 4)

	p.Write(t, "varve.yaml", eventsAndLake+fmt.Sprintf(flow, "db"))
	addEvents(t, p, "third", "1 z 10:10")
	p.Run(t, "run", "--once")
	if got := printed(t, p, "v", "history", "db.main.in"); !slices.Equal(got, []string{"a", "b", "c", "c", "z"}) {
		t.Errorf("the versions are %q", got)
	}
}

func TestFlowsAndDestinationsCanBeRenamedReorderedAndRetired(t *testing.T) {
	t.Parallel()
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), historyFlow("h", "", "lake, file"), salesTable)
	f.capture(t)
	amounts := []string{"10"}
	goOn := func(flows string) {
		t.Helper()
		f.setFlows(t, flows)
		f.Run(t, "check")
		amounts = append(amounts, fmt.Sprint(10+len(amounts)))
		log := f.capture(t, "UPDATE sales SET amt = amt + 1 WHERE id = 1").Stderr
		if strings.Contains(log, "cop") {
			t.Fatalf("something was copied:\n%s", log)
		}
		f.wantRows(t, "amt", []string{"history", "file.public.sales", "--where", "id = 1"}, amounts...)
	}
	goOn(historyFlow("h", "", "file, lake"))
	goOn(historyFlow("h", "", "file"))

	f.setFlows(t, historyFlow("history", "", "file"))
	f.Fails(t, 1, []string{"renamed_from: h"}, "run", "--once")
	if result := f.Try(t, "check"); result.Status == 0 ||
		!strings.Contains(result.Stdout+result.Stderr, "renamed_from: h") {
		t.Fatalf("%+v", result)
	}
	goOn(historyFlow("history", "renamed_from: h, ", "file"))
	guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve")))
	goOn(historyFlow("history", "renamed_from: h, ", "file"))
}

func TestAWarehouseThatWasRestoredIsResyncedUnderAView(t *testing.T) {
	t.Parallel()
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), salesHistory+totalsFlow("id > 0"), salesTable)
	f.capture(t)
	f.capture(t, "UPDATE sales SET amt = 20")
	warehouse := filepath.Join(f.Dir, "warehouse")
	backup := filepath.Join(t.TempDir(), "backup")
	guaranteeCheck(t, os.CopyFS(backup, os.DirFS(warehouse)))
	f.capture(t, "UPDATE sales SET amt = 30")
	f.capture(t, "UPDATE sales SET amt = 40")
	guaranteeCheck(t, os.RemoveAll(warehouse))
	guaranteeCheck(t, os.CopyFS(warehouse, os.DirFS(backup)))

	f.stops(t, "varve resync")
	f.Run(t, "resync")
	f.capture(t, "UPDATE sales SET amt = 50 WHERE id = 1")
	f.wantRows(t, "amt", []string{"history", "sales", "--where", "id = 1"}, "10", "20", "40", "50")
	f.wantRows(t, "amt n", []string{"history", "totals"}, "10 1", "20 1", "20 2", "40 2", "40 1", "50 1")
	gaps := f.laterGaps(t)
	slices.Sort(gaps)
	if !slices.Equal(gaps, []string{"sales: the target was restored", "totals: the target was restored"}) {
		t.Errorf("the gaps are %q", gaps)
	}
	f.Run(t, "verify")
}

func TestCheckRefusesWhatTheStoredStateWouldHaveRunRefuse(t *testing.T) {
	t.Parallel()
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), salesHistory+totalsFlow("id > 0"), salesTable)
	f.capture(t)
	bothRefuse := func(words string, commands ...[]string) {
		t.Helper()
		for _, args := range commands {
			if result := f.Try(t, args...); result.Status == 0 || !strings.Contains(result.Stdout+result.Stderr, words) {
				t.Fatalf("varve %q: %+v", args, result)
			}
		}
	}
	check, run := []string{"check"}, []string{"run", "--once"}

	daemon := f.Start(t, "run")
	awaitLog(t, daemon, "following the log")
	f.setFlows(t, salesHistory+strings.Replace(totalsFlow("id > 0"), "[amt]", "[id]", 1))
	bothRefuse("no longer identifies a row", check)
	daemon.Stop(t)
	bothRefuse("no longer identifies a row", check, run)

	f.setFlows(t, salesHistory+strings.Replace(totalsFlow("id > 0"), "auto_cdc: {}",
		"auto_cdc: {stored_as_scd_type: 1}", 1))
	bothRefuse("is stored as SCD type 2", check, run)

	retyped := strings.Replace(totalsFlow("id > 0"), "aggregate:", "select: [CAST(amt AS string) AS amt], aggregate:", 1)
	f.setFlows(t, salesHistory+retyped)
	bothRefuse("would now be string", check, run)
	f.setFlows(t, salesHistory+totalsFlow("id > 0"))
	f.capture(t)

	f.setFlows(t, salesHistory)
	f.commit(t, "ALTER TABLE sales DROP CONSTRAINT sales_pkey, ADD PRIMARY KEY (amt)")
	f.Run(t, check...)
	f.Run(t, run...)
}

func TestAFlowThatIsNewToATopicOrRefreshedReadsItAgainAlone(t *testing.T) {
	testenv.SkipIfShort(t)
	k := testenv.Kafka(t)
	topic := k.Topic(t, 2)
	p := testenv.NewPipeline(t, "")
	setFlows := func(flows string) {
		p.Write(t, "varve.yaml", fmt.Sprintf(`name: %s
sources:
  in: {type: kafka, brokers: [%q], topics: [%s], format: json, columns: {id: bigint}}
targets:
  lake: {type: iceberg, warehouse: ./warehouse}
flows:
  total: {from: in, steps: [aggregate: {select: [sum(id) AS n]}], into: lake}
%s`, topic, k.Brokers[0], topic, flows))
	}
	const counted = "  counted: {from: in, steps: [aggregate: {select: [%s AS n]}], into: lake}\n"
	setFlows("")
	k.Send(t, topic, 0, `{"id":1}`, `{"id":2}`)
	k.Send(t, topic, 1, `{"id":4}`)
	p.Run(t, "run", "--once")

	setFlows(fmt.Sprintf(counted, "count(*)"))
	k.Send(t, topic, 1, `{"id":8}`)
	p.Run(t, "run", "--once")
	wantTable(t, p, "total", "n", "15")
	wantTable(t, p, "counted", "n", "4")

	setFlows(fmt.Sprintf(counted, "sum(id * 2)"))
	k.Send(t, topic, 0, `{"id":16}`)
	p.Fails(t, 2, []string{"--full-refresh"}, "run", "--once")
	p.Run(t, "run", "--once", "--full-refresh", "counted")
	wantTable(t, p, "total", "n", "31")
	wantTable(t, p, "counted", "n", "62")
}

func TestFlowsThatPublishOrHaveStepsKeepOutWhatIsNew(t *testing.T) {
	t.Parallel()
	const flows = `  tail: {from: db.NS.*, into: out, on_new_table: ignore, on_new_column: ignore, tables: {%s: {mask: {amt: null}}}}
  some: {from: db.NS.sales, steps: [where: id > 0], on_new_column: ignore, auto_cdc: {}, into: lake.main.some}
`
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), fmt.Sprintf(flows, "public.sails"), salesTable)
	f.Fails(t, 2, []string{"public.sails"}, "run", "--once")
	f.setFlows(t, fmt.Sprintf(flows, "public.sales"))
	f.capture(t)
	published := f.capture(t, "ALTER TABLE sales ADD note text", "INSERT INTO sales VALUES (3, 30, 'secret')",
		"CREATE TABLE later (id text PRIMARY KEY); INSERT INTO later VALUES ('secret')").Stdout
	if !strings.Contains(published, `"id":3,"amt":null}`) || strings.Contains(published, "secret") {
		t.Errorf("it published:\n%s", published)
	}
	if stored := f.Run(t, "query", "some", "--format", "csv").Stdout; stored != "id,amt\n1,10\n2,20\n3,30\n" {
		t.Errorf("it stored:\n%s", stored)
	}
}

func TestADestinationThatIsPutBackHasAGapAndForgetsWhatTheOthersHave(t *testing.T) {
	t.Parallel()
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), historyFlow("h", "", "file, lake"),
		"CREATE TABLE t (id int PRIMARY KEY, v text, w text); INSERT INTO t VALUES (1, 'a', 'SECRET-W'), (2, "+
			"'SECRET-V', NULL)")
	f.capture(t)
	f.setFlows(t, historyFlow("h", "", "lake"))
	f.capture(t, "UPDATE t SET v = 'b' WHERE id = 1")
	f.Run(t, "forget", "lake.public.t", "--key", "id=2", "--yes")
	f.Run(t, "forget", "lake.public.t", "--column", "w", "--yes")

	f.setFlows(t, historyFlow("h", "", "file, lake"))
	f.capture(t, "UPDATE t SET v = 'c' WHERE id = 1", "UPDATE t SET v = 'SECRET-NEW' WHERE id = 2",
		"UPDATE t SET v = 'd' WHERE id = 1")
	f.wantRows(t, "id v w", []string{"history", "lake.public.t"}, "1 a NULL", "1 b NULL", "1 c NULL", "1 d NULL")
	f.wantRows(t, "id v w", []string{"history", "file.public.t"}, "1 a NULL", "1 d NULL")
	f.wantLaterGaps(t)
	f.wantGaps(t, "t ended")
	f.Run(t, "resync", "public.t")
}

func TestAFlowMovesToAnotherTargetByWayOfBoth(t *testing.T) {
	t.Parallel()
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)), historyFlow("h", "", "file"), salesTable)
	f.capture(t)
	f.setFlows(t, historyFlow("h", "", "lake"))
	f.Fails(t, 1, nil, "check")
	f.stops(t, "name both destinations")
	f.setFlows(t, historyFlow("h", "", "lake, file"))
	f.capture(t, "UPDATE sales SET amt = 11 WHERE id = 1")
	f.setFlows(t, historyFlow("h", "", "lake"))
	f.capture(t, "UPDATE sales SET amt = 12 WHERE id = 1")
	f.wantHistory(t, "lake.public.sales", "id amt", "1 10 [0,1)", "1 11 [1,2)", "1 12 [2,)", "2 20 [0,)")
}

func TestAFlowBesideAViewCanWriteToAnotherNamespace(t *testing.T) {
	t.Parallel()
	f := newViewFlow(t, postgresSource(t, testenv.Postgres(t)),
		historyFlow("h", "", "lake")+totalsFlow("id > 0"), salesTable)
	f.capture(t)
	f.setFlows(t, historyFlow("h", "", "lake.other")+totalsFlow("id > 0"))
	f.capture(t)
	f.capture(t, "UPDATE sales SET amt = 11 WHERE id = 1")
	f.wantHistory(t, "other.sales", "id amt", "1 10 [0,1)", "1 11 [1,)", "2 20 [0,)")
}

func TestAViewCanBeEditedForAColumnThatItHasYetToMeet(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db sourceDatabase) {
		const view = "  v: {from: db.NS.sales, steps: [select: [id, %s AS n]], auto_cdc: {}, into: lake.main.v}\n"
		f := newViewFlow(t, db, fmt.Sprintf(view, "amt"), salesTable)
		f.capture(t)
		f.setFlows(t, fmt.Sprintf(view, "amount"))
		f.capture(t, "ALTER TABLE sales RENAME COLUMN amt TO amount", "UPDATE sales SET amount = 11 WHERE id = 1")
		f.wantHistory(t, "v", "id n", "1 10 [0,1)", "1 11 [1,)", "2 20 [0,)")
		if gaps := f.laterGaps(t); len(gaps) != 1 || strings.HasSuffix(gaps[0], "(open)") {
			t.Errorf("the gaps are %q, want one that has ended", gaps)
		}
	})
}
