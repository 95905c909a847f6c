package integration

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg"
	"github.com/varve-cdc/varve/targets/postgres"
	"github.com/varve-cdc/varve/targets/sqlite"
)

var (
	nemesisPipelines = flag.Int("nemesis-pipelines", 2, "how many pipelines the nemesis draws for each kind of database")
	nemesisFaults    = flag.Int("nemesis-faults", 11, "how many faults it makes in each, at the least")
	nemesisSeed      = flag.Uint64("nemesis-seed",
		1, "the seed of the first pipeline, which decides its flows, statements and faults")
)

// nemesis upsets a daemon while a model writes to its source.
type nemesis struct {
	*sourceFlow
	t        *testing.T
	pipeline drawnPipeline
	model    model
	daemon   *testenv.Process
	file     string // the daemon's pipeline file; there are two, each with its own state folder

	server interface {
		Restart(testing.TB)
		Crash(testing.TB)
		Start(testing.TB)
	}
	cutConnections func()

	// destination is the target called server.
	destination *testenv.Database
}

// TestNemesis holds guarantees 1, 2, 3, 7, 8 and 9 for drawn pipelines, under random transactions, DDL and faults.
// The seed decides those, and not where in its work each fault finds the daemon.
func TestNemesis(t *testing.T) {
	t.Parallel()
	for i := range uint64(*nemesisPipelines) {
		seed := *nemesisSeed + i
		t.Run(fmt.Sprint("postgresql ", seed), func(t *testing.T) {
			t.Parallel()
			server := testenv.Postgres(t)
			n := newNemesis(t, postgresSource(t, server), rand.NewPCG(seed, 1))
			n.server = server
			n.cutConnections = func() {
				n.exec(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'varve'")
			}
			n.run()
		})
		flavour := []testenv.MySQLFlavour{testenv.MySQL8, testenv.MariaDB}[seed%2]
		t.Run(fmt.Sprint(flavour, " ", seed), func(t *testing.T) {
			t.Parallel()
			server := testenv.MySQL(t, flavour, testenv.WithMySQLFlags("--innodb-flush-log-at-trx-commit=2"))
			db := server.NewDatabase(t)
			db.Exec(t, "CREATE USER varve IDENTIFIED BY 'p'; GRANT SELECT, REPLICATION SLAVE, "+
				"REPLICATION CLIENT ON *.* TO varve")
			source := mysqlSource(db)
			source.url = db.URLAs("varve", "p")
			n := newNemesis(t, source, rand.NewPCG(seed, 2))
			n.server = server
			n.cutConnections = func() {
				session := db.Connect(t)
				for _, row := range db.Query(t, "SELECT id FROM information_schema.processlist WHERE user = 'varve'") {
					_, _ = session.Execute("KILL " + row[0]) // it may have ended by itself
				}
			}
			n.run()
		})
	}
}

func newNemesis(t *testing.T, db sourceDatabase, seed rand.Source) *nemesis {
	n := &nemesis{t: t, file: "varve.yaml", model: model{db: db, random: rand.New(seed)}}
	n.pipeline = drawPipeline(n.model.random)
	t.Logf("with shrunken thresholds: %t; %s\n%s", n.pipeline.shrunken, n.pipeline.source, n.pipeline.flows())
	n.sourceFlow = newViewFlow(t, db, "", n.model.begin()...)
	n.noteViews()
	if n.pipeline.shrunken {
		n.Binary = testenv.ShrunkenVarve(t)
	}
	n.destination = testenv.Postgres(t).NewDatabase(t)
	n.writeFiles()
	return n
}

func (n *nemesis) writeFiles() {
	text := withServerTarget(viewFile(n.sourceDatabase, n.pipeline.source, n.pipeline.flows()), n.destination)
	n.Write(n.t, "varve.yaml", text+"state: varve.yaml.state\n")
	n.Write(n.t, "other.yaml", text+"state: other.yaml.state\n")
}

// noteViews asks the source what each view holds after the last commit.
func (n *nemesis) noteViews() {
	views := map[string][]string{}
	for _, v := range n.pipeline.views {
		for _, row := range n.query(n.t, v.sql) {
			for i := range row {
				row[i] = cmp.Or(row[i], "NULL")
			}
			views[v.name] = append(views[v.name], strings.Join(row, " "))
		}
		slices.Sort(views[v.name])
	}
	n.model.commits[len(n.model.commits)-1].views = views
}

func (n *nemesis) openTarget(name string) (merge.Target, error) {
	if name == "server" {
		return postgres.New(postgres.Options{URL: n.destination.URL})
	}
	if name == "file" {
		return sqlite.New(sqlite.Options{Path: filepath.Join(n.Dir, "history.db")})
	}
	return iceberg.New(iceberg.Options{Warehouse: filepath.Join(n.Dir, "warehouse")})
}

func (n *nemesis) start() {
	daemon := n.Start(n.t, "run", "-c", n.file)
	n.daemon = daemon
	n.t.Cleanup(func() {
		if n.t.Failed() && daemon.Exited() { // The log of one that still runs is printed anyway.
			n.t.Logf("a daemon had logged:\n%s", daemon.Log())
		}
	})
}

// work commits some transactions, and then lets a moment pass, only to vary where the next fault falls.
func (n *nemesis) work() {
	for range 1 + n.model.random.IntN(2) {
		n.exec(n.t, n.model.transaction())
		n.noteViews()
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
			n.catchUp() // or one gap of a view would run into the next
		}},
		{"second daemon", func() { n.handOver(n.work) }},
		{"second daemon while paused", func() {
			old := n.daemon
			old.Signal(syscall.SIGSTOP)
			n.cutConnections()
			n.handOver(func() { n.work(); n.work(); old.Signal(syscall.SIGCONT); n.work() })
		}},
		{"destination down", n.cutOffDestination},
		{"failing view", n.breakView},
		{"resync", func() {
			n.catchUp()
			args := []string{"resync", "-c", n.file}
			if n.pipeline.histories != nil && n.model.random.IntN(2) == 0 { // One table is compared beside the log.
				args = append(args, n.pipeline.histories[0][0]+"."+n.namespace+".orders")
			}
			resync := n.Start(n.t, args...)
			n.work()
			n.work()
			if result := resync.Wait(n.t); result.Status != 0 {
				n.t.Fatalf("the resync failed: %s", result.Stderr)
			}
		}},
	}
	n.capture(n.t)
	n.start()
	counts := map[string]int{}
	made := 0
	hasSettled := true
	for made < *nemesisFaults {
		// The first round has each fault once. Later ones have more of those that cost no gap.
		round := n.model.random.Perm(len(faults))
		if made > 0 {
			round = append(round, slices.Repeat([]int{0, 0, 1, 2, 2, 8, 9}, 3)[:18]...)
			n.model.random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
		}
		for _, i := range round {
			n.work()
			n.t.Logf("%s after commit %d: %s", pgInstant(time.Now()), len(n.model.commits)-1, faults[i].name)
			faults[i].make()
			made++
			counts[faults[i].name]++
			n.work()
			// The next fault may find a copy under way, but no copy is kept from its end for long.
			hasSettled = !hasSettled || n.model.random.IntN(3) == 0
			if hasSettled {
				n.catchUp()
				n.finishCopies()
				n.work()
				n.work()
			}
		}
	}
	n.catchUp()
	n.daemon.Stop(n.t)
	n.capture(n.t)
	if verified := n.Run(n.t, "verify").Stdout; strings.Contains(verified, "not compared") {
		n.t.Errorf("verify says:\n%s", verified)
	}
	n.t.Logf("%d faults: %v", made, counts)
	n.check()
}

// cutOffDestination has the other destinations go on while one is down, now and then across a kill.
func (n *nemesis) cutOffDestination() {
	n.catchUp()
	n.destination.Server.Crash(n.t)
	n.work()
	if n.model.random.IntN(2) == 0 {
		n.daemon.Kill()
		n.start()
	}
	n.catchUp()
	n.catchUp()
	n.destination.Server.Start(n.t)
}

// breakView has the other flows go on while a view has failed, and then edits that so that it no longer fails.
func (n *nemesis) breakView() {
	if n.pipeline.isPlain() {
		n.daemon.Kill()
		n.start()
		return
	}
	n.catchUp()
	n.model.shop.lastID++
	n.model.planted = fmt.Sprintf("INSERT INTO orders (id, who, cost) VALUES (%d, 1, %d)",
		n.model.shop.lastID, n.pipeline.poison)
	n.catchUp()
	awaitLog(n.t, n.daemon, "a flow has stopped")
	n.catchUp()
	n.daemon.Kill()
	n.pipeline.poison++
	n.writeFiles()
	n.start()
}

// handOver starts a daemon on the other state folder, which is stale, and kills the first a while later.
func (n *nemesis) handOver(meanwhile func()) {
	old := n.daemon
	n.file = map[string]string{"varve.yaml": "other.yaml", "other.yaml": "varve.yaml"}[n.file]
	n.start()
	meanwhile()
	old.Kill()
	n.catchUp()
}

// catchUp waits for the daemon to commit one more transaction.
func (n *nemesis) catchUp() {
	n.work()
	n.await("the daemon to catch up", func() bool { return n.committed() == int64(len(n.model.commits)-1) })
}

// finishCopies waits until no table in a local target has an open gap. No view may have failed.
func (n *nemesis) finishCopies() {
	n.await("the copies to end", func() bool {
		return !slices.ContainsFunc([]string{"lake", "file"}, func(name string) bool {
			target, err := n.openTarget(name)
			guaranteeCheck(n.t, err)
			defer target.Close()
			gaps, _ := target.Gaps(n.t.Context()) // The pipeline may not use this target.
			return slices.ContainsFunc(gaps, func(gap record.Gap) bool { return gap.To == 0 })
		})
	})
}

// await waits for a condition, and restarts the daemon as a service manager would.
// It may end only where it cannot start, as while the source is down, or has a rival.
func (n *nemesis) await(what string, holds func() bool) {
	restarts := 0
	testenv.Eventually(n.t, what, func() bool {
		if n.daemon.Exited() {
			log := n.daemon.Log()
			_, message, _ := strings.Cut(log, "error: ")
			restarts++
			if restarts > 3 || strings.Contains(log, "following the log") && !strings.Contains(message, "another daemon") {
				n.t.Fatalf("the daemon ended after commit %d:\n%s", len(n.model.commits)-1, log)
			}
			n.start()
		}
		return holds()
	})
}

// committed returns the number of the last commit that the target has, or -1 if it cannot be read just now.
func (n *nemesis) committed() (number int64) {
	name, table := n.pipeline.clock(n.namespace)
	target, err := n.openTarget(name)
	guaranteeCheck(n.t, err)
	defer target.Close()
	number = -1
	if clock, err := target.Open(n.t.Context(), table); err == nil {
		_ = clock.Scan(n.t.Context(), merge.Filter{Current: true}, func(_ merge.RowID, v merge.Version) error {
			number = v.Row.At(1).Int()
			return nil
		})
	}
	return number
}
