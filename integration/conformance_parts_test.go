package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/internal/wait"
	"github.com/varve-cdc/varve/record"
)

const (
	largeRows = 1500

	// slowCopy has the large table copied in parts, for some seconds.
	slowCopy = "copy_rate: 192KiB"

	largeHistory = `  history: {from: "db.NS.*", trigger: 50ms, auto_cdc: {}, into: lake}` + "\n"
	largeShapes  = `  history: {from: "db.NS.*", trigger: 50ms, auto_cdc: {}, into: [lake, file]}
  totals:
    from: db.NS.large
    trigger: 50ms
    steps: [aggregate: {group_by: [shop], select: [count(*) AS n, sum(v) AS v, sum(length(note)) AS size]}]
    auto_cdc: {}
    into: lake.main.totals
`
)

// TestCopyInParts holds the copy of a large table to the same promises in every database.
func TestCopyInParts(t *testing.T) {
	t.Parallel()
	each := func(t *testing.T, newDatabase func(*testing.T) sourceDatabase) {
		for name, test := range map[string]func(*testing.T, sourceDatabase){
			"AFirstCopyResumesBesideTheLog": func(t *testing.T, db sourceDatabase) { checkFirstParts(t, db, largeHistory) },
			"AndFeedsEveryShape":            func(t *testing.T, db sourceDatabase) { checkFirstParts(t, db, largeShapes) },
			"ALaterCopyStoresDifferences":   func(t *testing.T, db sourceDatabase) { checkLaterParts(t, db, largeHistory) },
			"AndPutsEveryShapeRight":        func(t *testing.T, db sourceDatabase) { checkLaterParts(t, db, largeShapes) },
			"AResyncResumesAndHasNoGap":     checkResyncInParts,
			"AnotherKeyComesInParts":        checkRekeyInParts,
			"ATableWithNoKeyIsSummed":       checkMultisetInParts,
			"MessagesGetAPlainCopy":         checkPartsAsMessages,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, newDatabase(t))
			})
		}
	}
	t.Run("postgresql", func(t *testing.T) {
		t.Parallel()
		server := testenv.Postgres(t, testenv.WithSetting("max_replication_slots", "40"))
		each(t, func(t *testing.T) sourceDatabase { return postgresSource(t, server) })
	})
	for _, flavour := range []testenv.MySQLFlavour{testenv.MySQL8, testenv.MariaDB} {
		t.Run(string(flavour), func(t *testing.T) {
			t.Parallel()
			server := testenv.MySQL(t, flavour)
			newDatabase := func(t *testing.T) sourceDatabase { return mysqlSource(server.NewDatabase(t)) }
			each(t, newDatabase)
			t.Run("AnyUniqueIndexOrdersTheParts", func(t *testing.T) { checkPagingKeys(t, newDatabase(t)) })
			t.Run("CascadesOfUpdatesLetACopyEnd", func(t *testing.T) { checkUpdatesCascadeInParts(t, newDatabase(t)) })
			t.Run("LinksAreLoadedWithTheParts", func(t *testing.T) { checkLinksInParts(t, newDatabase(t)) })
		})
	}
}

// newLargeFlow makes a small table, and a large one that has a key of two columns and some values out of line.
func newLargeFlow(t *testing.T, db sourceDatabase, source, flows string) *sourceFlow {
	statements := []string{
		"CREATE TABLE small (id int PRIMARY KEY)",
		"CREATE TABLE large (shop varchar(9), id int, v int, note text, PRIMARY KEY (shop, id))",
	}
	if db.kind == "postgres" {
		statements = append(statements, "ALTER TABLE large ALTER note SET STORAGE EXTERNAL")
	}
	statements = append(statements, insertRows("large", largeRows, func(i int) string {
		return fmt.Sprintf("'%s', %d, 0, repeat('x', %d)", []string{"a", "B", "é"}[i%3], i, []int{toastLength, 9, 9, 9, 9}[i%5])
	}))
	if db.kind == "mysql" {
		db.exec(t, strings.Join(statements, ";"))
		db.query(t, "ANALYZE TABLE large")
		statements = nil
	}
	f := newViewFlow(t, db, flows, statements...)
	f.Write(t, "varve.yaml", viewFile(db, source, flows))
	return f
}

// churn changes rows of the large table until stop is called.
func (f *sourceFlow) churn(t *testing.T, statements ...string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	execute := f.connect(t)
	random := rand.New(rand.NewPCG(1, 2))
	var running sync.WaitGroup
	running.Go(func() {
		for serial := 1; ctx.Err() == nil; serial++ {
			statement := strings.NewReplacer(
				"ANY", fmt.Sprint(1+random.IntN(largeRows)), "NEW", fmt.Sprint(serial*(2*random.IntN(2)-1)*10_000),
			).Replace(pick(random, statements...))
			if err := execute(statement); err != nil {
				t.Errorf("%s: %v", statement, err)
				return
			}
			wait.For(ctx, 20*time.Millisecond)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// awaitPart waits until the daemon has committed some more rows of the large table than it had, and returns how many.
func (f *sourceFlow) awaitPart(t *testing.T, daemon *testenv.Process, where string, had int) (rows int) {
	t.Helper()
	daemon.Await(t, "a part of the copy", func() bool {
		rows = strings.Count(f.Try(t, "query", "lake."+f.namespace+".large", "--where", where, "--format", "json").Stdout, "\n")
		return rows > had+largeRows/10
	})
	return rows
}

var rowsSoFar = regexp.MustCompile(`rows_so_far=(\d+)`)

func wantResumed(t *testing.T, log string) {
	t.Helper()
	match := rowsSoFar.FindStringSubmatch(log)
	if match == nil {
		t.Fatalf("the copy did not go on:\n%s", log)
	}
	if rows, _ := strconv.Atoi(match[1]); rows == 0 {
		t.Fatalf("the copy began again:\n%s", log)
	}
}

// wantWhole has verify compare every table and view, none of which may still have a gap.
func (f *sourceFlow) wantWhole(t *testing.T) {
	t.Helper()
	if verified := f.Run(t, "verify").Stdout; strings.Contains(verified, "not compared") {
		t.Fatalf("verify says:\n%s", verified)
	}
	f.wantNoOpenGap(t)
}

func (f *sourceFlow) wantNoOpenGap(t *testing.T) {
	t.Helper()
	if gaps := f.laterGaps(t); slices.ContainsFunc(gaps, func(gap string) bool { return strings.HasSuffix(gap, "(open)") }) {
		t.Fatalf("the gaps are %q", gaps)
	}
}

func checkFirstParts(t *testing.T, db sourceDatabase, flows string) {
	f := newLargeFlow(t, db, slowCopy, flows)
	stop := f.churn(t, "UPDATE large SET v = v + 1 WHERE id = ANY", "UPDATE large SET v = v + 1 WHERE id = ANY",
		"UPDATE large SET id = NEW WHERE id = ANY", "DELETE FROM large WHERE id = ANY",
		"INSERT INTO large (shop, id, v, note) VALUES ('a', NEW, 0, 'new')")
	daemon := f.Start(t, "run")
	const untouched = "v = 0 AND id BETWEEN 1 AND 9999"
	rows := f.awaitPart(t, daemon, untouched, 0)
	daemon.Kill()
	pgContains(t, f.Run(t, "verify").Stdout, "it is being copied")

	daemon = f.Start(t, "run")
	f.commit(t, "ALTER TABLE large ADD plan int", "INSERT INTO small VALUES (1)")
	f.awaitRow(t, daemon, "lake."+f.namespace+".small", "id = 1")
	f.awaitPart(t, daemon, untouched, rows)
	daemon.Kill()
	wantResumed(t, daemon.Log())

	f.Write(t, "varve.yaml", viewFile(db, "", flows))
	f.capture(t)
	stop()
	f.capture(t)
	f.wantWhole(t)
	if gaps := f.laterGaps(t); !slices.Contains(gaps, "large: "+record.PartsReason) {
		t.Fatalf("the gaps are %q", gaps)
	}
}

// checkLaterParts has rows change and go while the flow does not follow the table.
func checkLaterParts(t *testing.T, db sourceDatabase, flows string) {
	f := newLargeFlow(t, db, "", flows)
	f.capture(t)
	f.Write(t, "varve.yaml", viewFile(db, "", strings.ReplaceAll(largeHistory, "NS.*", "NS.small")))
	f.capture(t, "DELETE FROM large WHERE id % 7 = 0", "UPDATE large SET v = 1 WHERE id % 2 = 0", "INSERT INTO small VALUES (1)")

	f.Write(t, "varve.yaml", viewFile(db, slowCopy, flows))
	daemon := f.Start(t, "run")
	rows := f.awaitPart(t, daemon, "v = 1", 0)
	daemon.Kill()
	daemon = f.Start(t, "run")
	f.awaitPart(t, daemon, "v = 1", rows)
	daemon.Kill()
	wantResumed(t, daemon.Log())

	t.Log("without the marks of the keys that it has seen, the copy begins again")
	guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve", "flows", "history")))
	f.Write(t, "varve.yaml", viewFile(db, "copy_rate: 500KiB", flows))
	f.capture(t)
	f.wantWhole(t)
	const changed = largeRows/2 - largeRows/14
	if versions := len(f.Rows(t, "history", "lake."+f.namespace+".large")); versions != largeRows+changed {
		t.Fatalf("the table has %d versions, want %d", versions, largeRows+changed)
	}
}

func checkResyncInParts(t *testing.T, db sourceDatabase) {
	f := newLargeFlow(t, db, "", "")
	f.configure(t, flowSettings{target: sqliteTarget})
	f.capture(t)
	table := f.inSQLite(t, "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB '*large'")
	f.inSQLite(t, "UPDATE "+table+" SET v = -1")
	f.inSQLite(t, "UPDATE "+table+" SET id = -id WHERE id = 1")
	guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve")))

	f.configure(t, flowSettings{target: sqliteTarget, source: slowCopy})
	stop := f.churn(t, "UPDATE large SET v = v + 1 WHERE id = ANY AND id % 5 > 0")
	resync := f.Start(t, "resync", "large")
	f.awaitPart(t, resync, "v = 0", 0)
	resync.Kill()
	stop()
	f.configure(t, flowSettings{target: sqliteTarget})
	wantResumed(t, f.capture(t).Stderr)
	f.Run(t, "verify")
	f.wantGaps(t, "")
	if undone := f.inSQLite(t, fmt.Sprintf(`SELECT count(*) FROM %s a JOIN %[1]s b
		ON a.id = b.id AND a.__END_AT = b.__START_AT WHERE b.v <= a.v`, table)); undone != "0" {
		t.Fatalf("%s versions go back to an earlier value", undone)
	}
}

func checkRekeyInParts(t *testing.T, db sourceDatabase) {
	flows := largeShapes + `  some: {from: db.NS.large, steps: [where: id % 2 = 0], auto_cdc: {keys: [id]}, into: lake.main.some}`
	f := newLargeFlow(t, db, "", flows)
	f.capture(t, "UPDATE large SET note = 'secret-value' WHERE id = 1401")
	f.Run(t, "forget", "lake."+f.namespace+".large", "--key", "shop=a", "--key", "id=1401", "--yes")
	f.commit(t, strings.NewReplacer("TABLE t", "TABLE large", "t_pkey", "large_pkey").Replace(db.setKey("id")))

	f.Write(t, "varve.yaml", viewFile(db, "copy_rate: 300KiB", flows))
	stop := f.churn(t, "UPDATE large SET v = v + 1 WHERE id = ANY AND id % 4 = 1", "DELETE FROM large WHERE id = ANY AND id % 4 = 3")
	daemon := f.Start(t, "run")
	awaitLog(t, daemon, "copying in parts")
	f.commit(t, "INSERT INTO small VALUES (1)")
	f.awaitRow(t, daemon, "lake."+f.namespace+".small", "id = 1")
	daemon.Kill()
	stop()
	f.Write(t, "varve.yaml", viewFile(db, "", flows))
	f.capture(t)
	f.wantWhole(t)
	f.wantRows(t, "id", []string{"history", "lake." + f.namespace + ".large", "--where", "id IN (1400, 1401)"}, "1400")
	if versions := len(f.Rows(t, "history", "lake.main.some")); versions != largeRows/2 {
		t.Fatalf("the view has %d versions of %d rows that never changed", versions, largeRows/2)
	}
}

func checkMultisetInParts(t *testing.T, db sourceDatabase) {
	const flows = `  history: {from: "db.NS.*", trigger: 50ms, auto_cdc: {}, into: [lake, file]}`
	f := newViewFlow(t, db, flows, "CREATE TABLE small (id int PRIMARY KEY); CREATE TABLE large (id int, v int, note text);"+
		insertRows("large", 2*largeRows, func(i int) string { return fmt.Sprintf("%d, 0, repeat('x', 300)", i%largeRows) }))
	one := "id = ANY LIMIT 1"
	if db.kind == "postgres" {
		f.commit(t, "ALTER TABLE large REPLICA IDENTITY FULL")
		one = "ctid = (SELECT ctid FROM large WHERE id = ANY LIMIT 1)"
	} else {
		db.query(t, "ANALYZE TABLE large")
	}
	copyBesideChanges := func(where string) {
		t.Helper()
		f.Write(t, "varve.yaml", viewFile(db, "copy_rate: 400KiB", flows))
		daemon := f.Start(t, "run")
		awaitLog(t, daemon, "copying in parts")
		stop := f.churn(t, "DELETE FROM large WHERE "+one, "UPDATE large SET v = 1 - v WHERE "+one,
			"INSERT INTO large VALUES (ANY, 0, repeat('x', 300))")
		f.awaitPart(t, daemon, where, 0)
		daemon.Await(t, "the end of the copy", func() bool { return !strings.Contains(strings.Join(f.laterGaps(t), ""), "(open)") })
		stop()
		daemon.Stop(t)
		f.capture(t)
		f.wantWhole(t)
	}
	f.Write(t, "varve.yaml", viewFile(db, "copy_rate: 100KiB", flows))
	daemon := f.Start(t, "run")
	f.awaitPart(t, daemon, "true", 0)
	f.commit(t, "INSERT INTO small VALUES (1)")
	f.awaitRow(t, daemon, "lake."+f.namespace+".small", "id = 1")
	daemon.Kill()
	pgContains(t, f.Run(t, "verify").Stdout, "it is being copied")
	copyBesideChanges("true")

	t.Log("a later copy closes what has gone, and leaves the rest")
	f.Write(t, "varve.yaml", viewFile(db, "", strings.ReplaceAll(flows, "NS.*", "NS.small")))
	f.capture(t, "DELETE FROM large WHERE id % 7 = 0", "UPDATE large SET v = 2 WHERE id % 7 = 1", "INSERT INTO small VALUES (2)")
	copyBesideChanges("v = 2")
	if ended := f.Rows(t, "history", "lake."+f.namespace+".large", "--where", "id % 7 > 1 AND __END_AT IS NOT NULL"); len(ended) > largeRows/2 {
		t.Fatalf("%d versions were closed, which the changes do not account for", len(ended))
	}
}

func checkPagingKeys(t *testing.T, db sourceDatabase) {
	f := newViewFlow(t, db, largeHistory, `
		CREATE TABLE odd (e enum('z', 'a'), b bit(3), y year, d decimal(20,2), f float, at timestamp(3), clock time,
			PRIMARY KEY (e, b, y, d, f, at, clock));
		CREATE TABLE coded (code varchar(9) NOT NULL UNIQUE);`+
		insertRows("odd", 512, func(i int) string {
			bit := func(n int) int { return i >> n & 1 }
			return fmt.Sprintf("%d, %d, %d, 90071992547409930.0%d, 0.%d, '2026-01-01 00:00:00.00%d', '-00:00:0%d'",
				1+bit(0), 5*bit(1), 2000+bit(2), bit(3), 1+bit(4), bit(5), (i-1)/64)
		})+";"+insertRows("coded", 600, func(i int) string { return fmt.Sprintf("'c%d'", i) }))
	db.query(t, "ANALYZE TABLE odd, coded")
	f.Write(t, "varve.yaml", viewFile(db, "copy_rate: 15KiB", largeHistory))
	if log := f.capture(t).Stderr; strings.Count(log, "copying in parts") != 2 {
		t.Fatalf("want two copies in parts, but the log is:\n%s", log)
	}
	f.wantWhole(t)
}

// checkLinksInParts has cascades run through two large tables while they are copied.
func checkLinksInParts(t *testing.T, db sourceDatabase) {
	f := newViewFlow(t, db, largeHistory, `
		CREATE TABLE small (id int PRIMARY KEY);
		CREATE TABLE large (id int PRIMARY KEY, owner int, helper int, v int, note text,
			FOREIGN KEY (owner) REFERENCES small (id) ON DELETE CASCADE, FOREIGN KEY (helper) REFERENCES small (id) ON DELETE SET NULL);
		CREATE TABLE items (id int PRIMARY KEY, of_large int, FOREIGN KEY (of_large) REFERENCES large (id) ON DELETE CASCADE);`+
		insertRows("small", largeRows, func(i int) string { return fmt.Sprint(i) })+";"+
		insertRows("large", largeRows, func(i int) string { return fmt.Sprintf("%d, %d, %d, 0, repeat('x', 500)", i, 1+i*7%largeRows, i) })+";"+
		insertRows("items", largeRows, func(i int) string { return fmt.Sprintf("%d, %[1]d", i) }))
	db.query(t, "ANALYZE TABLE small, large, items")
	f.Write(t, "varve.yaml", viewFile(db, "copy_rate: 256KiB", largeHistory))
	stop := f.churn(t, "DELETE FROM small WHERE id = ANY", "UPDATE large SET v = v + 1 WHERE id = ANY")
	daemon := f.Start(t, "run")
	f.awaitPart(t, daemon, "v = 0", 0)
	daemon.Kill()
	log := daemon.Log() + f.capture(t).Stderr
	stop()
	log += f.capture(t).Stderr
	f.wantWhole(t)

	t.Log("the links are whole, and a resync loads them anew without a gap")
	gaps := f.laterGaps(t)
	f.Write(t, "varve.yaml", viewFile(db, "copy_rate: 500KiB", largeHistory))
	stop = f.churn(t, "DELETE FROM small WHERE id = ANY")
	log += f.Run(t, "resync", "large").Stderr
	stop()
	wantNoCopy(t, f.migrate(t, "DELETE FROM small WHERE id % 3 = 0"))
	f.wantLaterGaps(t, gaps...)
	const waits = "while the log waits flow=history table="
	if strings.Contains(log, waits+f.namespace+".large") || !strings.Contains(log, waits+f.namespace+".items") {
		t.Fatalf("want only the small child indexed from a snapshot, but the log is:\n%s", log)
	}
}

// The cascades change a plain column of one child, and the key of the other.
func checkUpdatesCascadeInParts(t *testing.T, db sourceDatabase) {
	const child = "(id int, owner int, v int, note text, PRIMARY KEY (%s), FOREIGN KEY (owner) REFERENCES small (id) ON UPDATE CASCADE);"
	row := func(i int) string { return fmt.Sprintf("%d, %[1]d, 0, repeat('x', 400)", i) }
	f := newViewFlow(t, db, largeHistory, "CREATE TABLE small (id int PRIMARY KEY);"+
		"CREATE TABLE large "+fmt.Sprintf(child, "id")+"CREATE TABLE moving "+fmt.Sprintf(child, "owner, id")+
		insertRows("small", largeRows, func(i int) string { return fmt.Sprint(i) })+";"+
		insertRows("large", largeRows, row)+";"+insertRows("moving", largeRows, row))
	db.query(t, "ANALYZE TABLE small, large, moving")
	f.Write(t, "varve.yaml", viewFile(db, "copy_rate: 256KiB", largeHistory))
	stop := f.churn(t, "UPDATE small SET id = NEW WHERE id = ANY")
	f.capture(t)
	stop()
	f.capture(t)
	f.wantWhole(t)
}

func checkPartsAsMessages(t *testing.T, db sourceDatabase) {
	f := newLargeFlow(t, db, "copy_rate: 500KiB", `  printed: {from: db.NS.large, into: out}`)
	first := f.capture(t)
	if !strings.Contains(first.Stderr, "copying in parts") || strings.Count(first.Stdout, "copy") != largeRows {
		t.Fatalf("%d rows were printed as copied, and the log is:\n%s", strings.Count(first.Stdout, "copy"), first.Stderr)
	}
}

func TestPostgresCopyInParts(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	t.Run("a table that is rewritten meanwhile is read again", func(t *testing.T) {
		f := newLargeFlow(t, postgresSource(t, server), slowCopy, largeHistory)
		daemon := f.Start(t, "run")
		f.awaitPart(t, daemon, "true", 0)
		f.commit(t, "CREATE INDEX backward ON large (id DESC)", "CLUSTER large USING backward")
		f.awaitPart(t, daemon, "id > 1000", 0)
		daemon.Stop(t)
		f.Write(t, "varve.yaml", viewFile(f.sourceDatabase, "", largeHistory))
		f.capture(t)
		f.wantWhole(t)
	})
	for shape, flows := range map[string]string{
		"plain":        `  history: {from: db.NS.large, trigger: 50ms, auto_cdc: {keys: [id]}, into: lake}`,
		"behind steps": `  history: {from: db.NS.large, keys: [id], trigger: 50ms, steps: [where: v >= 0], auto_cdc: {}, into: lake.NS.large}`,
	} {
		t.Run("a key that no index checks is checked/"+shape, func(t *testing.T) {
			f := newLargeFlow(t, postgresSource(t, server), "copy_rate: 500KiB", flows)
			f.commit(t, "ALTER TABLE large DROP CONSTRAINT large_pkey", "INSERT INTO large SELECT * FROM large WHERE id = 1")
			f.stops(t, "copying in parts", "two rows", "varve resync")
			f.commit(t, "DELETE FROM large WHERE id = 1")
			stop := f.churn(t, "UPDATE large SET v = v + 1 WHERE id = ANY", "UPDATE large SET id = NEW WHERE id = ANY",
				"INSERT INTO large VALUES ('a', NEW, 0, 'new')")
			f.Run(t, "resync")
			stop()
			f.capture(t)
			f.wantWhole(t)
		})
	}
	t.Run("an open transaction holds up only the new table", func(t *testing.T) {
		f := newSourceFlow(t, postgresSource(t, server), conformanceTable)
		f.capture(t)
		idle := f.connect(t)
		guaranteeCheck(t, idle("BEGIN; INSERT INTO t VALUES (1, 'late')"))
		f.commit(t, "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)")
		daemon := f.Start(t, "run")
		awaitLog(t, daemon, "the oldest is that of the server process")
		f.commit(t, "INSERT INTO t VALUES (2, 'meanwhile')")
		f.awaitRow(t, daemon, "t", "id = 2")
		guaranteeCheck(t, idle("COMMIT"))
		f.awaitRow(t, daemon, "u", "id = 1")
		daemon.Stop(t)
		f.wantWhole(t)
	})
}
