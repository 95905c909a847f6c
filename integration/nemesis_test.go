package integration

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg"
	"github.com/varve-cdc/varve/targets/sqlite"
)

var (
	nemesisFaults = flag.Int("nemesis-faults", 18, "how many faults each run of the nemesis makes")
	nemesisFor    = flag.Duration("nemesis-for", time.Hour, "after how long it makes no more")
	nemesisSeed   = flag.Uint64("nemesis-seed", 1, "which statements and faults it chooses")
)

// nemesis upsets a daemon while a model writes to its source.
type nemesis struct {
	*sourceFlow
	t      *testing.T
	model  model
	daemon *testenv.Process
	file   string // the daemon's pipeline file; there are two, each with its own state folder

	server interface {
		Restart(testing.TB)
		Crash(testing.TB)
		Start(testing.TB)
	}
	cutConnections func()
	openTarget     func() (merge.Target, error)
}

// TestNemesis holds guarantees 1, 2, 3, 7 and 8 under random transactions, DDL and faults.
// The seed decides those, and not where in its work each fault finds the daemon.
func TestNemesis(t *testing.T) {
	t.Parallel()
	t.Run("postgresql into iceberg", func(t *testing.T) {
		server := testenv.Postgres(t)
		n := newNemesis(t, postgresSource(t, server), "")
		n.server = server
		n.cutConnections = func() {
			n.exec(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'varve'")
		}
		n.openTarget = func() (merge.Target, error) {
			return iceberg.New(iceberg.Options{Warehouse: filepath.Join(n.Dir, "warehouse")})
		}
		n.run()
	})
	t.Run("mariadb into sqlite", func(t *testing.T) {
		server := testenv.MySQL(t, testenv.MariaDB, testenv.WithMySQLFlags("--innodb-flush-log-at-trx-commit=2"))
		db := server.NewDatabase(t)
		db.Exec(t, "CREATE USER varve IDENTIFIED BY 'p'; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO varve")
		source := mysqlSource(db)
		source.url = db.URLAs("varve", "p")
		n := newNemesis(t, source, sqliteTarget)
		n.server = server
		n.cutConnections = func() { n.exec(t, "KILL USER varve") }
		n.openTarget = func() (merge.Target, error) {
			return sqlite.New(sqlite.Options{Path: filepath.Join(n.Dir, "history.db")})
		}
		n.run()
	})
}

func newNemesis(t *testing.T, db sourceDatabase, target string) *nemesis {
	n := &nemesis{t: t, file: "varve.yaml", model: model{db: db, random: rand.New(rand.NewPCG(*nemesisSeed, 6))}}
	n.sourceFlow = newSourceFlow(t, db, n.model.begin()...)
	text := n.sourceFlow.file(flowSettings{target: target, trigger: "20ms"})
	n.Write(t, "varve.yaml", text+"state: varve.yaml.state\n")
	n.Write(t, "other.yaml", text+"state: other.yaml.state\n")
	return n
}

func (n *nemesis) start() { n.daemon = n.Start(n.t, "run", "-c", n.file) }

// work commits some transactions, and then lets a moment pass, only to vary where the next fault falls.
func (n *nemesis) work() {
	for range 1 + n.model.random.IntN(4) {
		n.exec(n.t, n.model.transaction())
	}
	time.Sleep(time.Duration(n.model.random.IntN(120)) * time.Millisecond)
}

func (n *nemesis) run() {
	faults := []struct {
		name string
		make func()
	}{
		{"kill", func() { n.daemon.Kill(); n.work(); n.start() }},
		{"kill while starting", func() { n.daemon.Kill(); n.start(); n.work(); n.daemon.Kill(); n.start() }},
		{"dropped connections", n.cutConnections},
		{"source restart", func() { n.server.Restart(n.t) }},
		{"source crash", func() { n.server.Crash(n.t); n.server.Start(n.t) }},
		{"deleted state", func() {
			n.daemon.Kill()
			guaranteeCheck(n.t, os.RemoveAll(filepath.Join(n.Dir, n.file+".state")))
			n.start()
		}},
		{"second daemon", func() { n.handOver(n.work) }},
		{"second daemon while paused", func() {
			old := n.daemon
			old.Signal(syscall.SIGSTOP)
			n.cutConnections()
			n.handOver(func() { n.work(); n.work(); old.Signal(syscall.SIGCONT); n.work() })
		}},
		{"resync", func() {
			n.catchUp()
			resync := n.Start(n.t, "resync", "-c", n.file)
			for !resync.Exited() {
				n.work()
			}
			if result := resync.Wait(n.t); result.Status != 0 {
				n.t.Fatalf("the resync failed: %s", result.Stderr)
			}
		}},
	}
	n.capture(n.t)
	n.start()
	counts := map[string]int{}
	made, began := 0, time.Now()
	for made < *nemesisFaults && time.Since(began) < *nemesisFor {
		for _, i := range n.model.random.Perm(len(faults)) {
			n.work()
			faults[i].make()
			made, counts[faults[i].name] = made+1, counts[faults[i].name]+1
			if n.work(); n.model.random.IntN(3) > 0 {
				n.catchUp()
			}
		}
	}
	n.catchUp()
	n.daemon.Stop(n.t)
	n.capture(n.t)
	n.Run(n.t, "verify")
	n.t.Logf("seed %d, %d faults: %v", *nemesisSeed, made, counts)
	n.check()
}

// handOver starts a daemon on the other state folder, which is stale, and kills the first a while later.
func (n *nemesis) handOver(meanwhile func()) {
	old := n.daemon
	n.file = map[string]string{"varve.yaml": "other.yaml", "other.yaml": "varve.yaml"}[n.file]
	n.start()
	meanwhile()
	old.Kill()
}

// catchUp waits for the daemon to commit one more transaction, and restarts it as a service manager
// would. It may end only where it cannot start, as while the source is down, or has a rival.
func (n *nemesis) catchUp() {
	n.work()
	restarts := 0
	testenv.Eventually(n.t, "the daemon to catch up", func() bool {
		if n.daemon.Exited() {
			log := n.daemon.Log()
			_, message, _ := strings.Cut(log, "error: ")
			if restarts++; restarts > 3 || strings.Contains(log, "following the log") && !strings.Contains(message, "another daemon") {
				n.t.Fatalf("the daemon ended after commit %d:\n%s", len(n.model.commits)-1, log)
			}
			n.start()
		}
		return n.committed() == int64(len(n.model.commits)-1)
	})
}

// committed returns the number of the last commit that the target has, or -1 if it cannot be read just now.
func (n *nemesis) committed() (number int64) {
	target, err := n.openTarget()
	guaranteeCheck(n.t, err)
	defer target.Close()
	number = -1
	if clock, err := target.Open(n.t.Context(), record.Name{Namespace: n.namespace, Table: "clock"}); err == nil {
		_ = clock.Scan(n.t.Context(), merge.Filter{Current: true}, func(_ merge.RowID, v merge.Version) error {
			number = v.Row.At(1).Int()
			return nil
		})
	}
	return number
}

func (n *nemesis) comparison(table string, gaps []record.Gap) *comparison {
	c := &comparison{holders: map[int][]string{}, gaps: slices.DeleteFunc(slices.Clone(gaps), func(g record.Gap) bool { return g.Table.Table != table })}
	for _, row := range n.Rows(n.t, "history", table) {
		c.versions = append(c.versions, pgVersion{row, row.Time(n.t, merge.StartColumn), row.Time(n.t, merge.EndColumn)})
	}
	return c
}

func (n *nemesis) check() {
	t := n.t
	target, err := n.openTarget()
	guaranteeCheck(t, err)
	defer target.Close()
	gaps, err := target.Gaps(t.Context())
	guaranteeCheck(t, err)
	for _, gap := range gaps {
		// No fault loses a change. Only DDL may cost a gap, and the clock has none.
		if gap.To == 0 || gap.From != 0 && gap.Table.Table == "clock" {
			t.Fatalf("there is the gap %v", gap)
		}
	}
	stamps, clock := map[int]time.Time{}, n.comparison("clock", nil).versions
	for i, v := range clock {
		if stamps[i] = v.start; v.Text("n") != strconv.Itoa(i) {
			t.Fatalf("version %d of the clock is of commit %s", i, v.Text("n"))
		}
	}
	if len(clock) != len(n.model.commits) {
		t.Fatalf("the clock has %d versions for %d commits", len(clock), len(n.model.commits))
	}
	var compared, ddl int
	for i, table := range n.model.tables {
		compared += n.model.check(t, i, n.comparison(table.name, gaps), stamps)
	}
	for _, commit := range n.model.commits {
		if commit.afterDDL {
			ddl++
		}
	}
	states := len(clock) * len(n.model.tables)
	t.Logf("%d commits, %d after DDL; %d of %d states of a table compared, the rest in %d gaps", len(clock), ddl, compared, states, len(gaps)-1-len(n.model.tables))
	if compared < states/3 {
		t.Fatal("most of the history is in gaps")
	}
}
