package postgres

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/record"
)

const senderTimeout = 4 * time.Second

// TestSession holds what the binary cannot be made to show: a sink that waits, an
// acknowledgement that is withheld, DDL at an exact step of a copy.
func TestSession(t *testing.T) {
	server := testenv.Postgres(t, testenv.WithSetting("wal_sender_timeout", fmt.Sprint(senderTimeout.Milliseconds())))
	for name, test := range map[string]func(*testing.T, *fixture){
		"the slot moves no further than what is acknowledged":      testAcknowledgement,
		"a new slot is never told the position of the lost one":    testReplacedSlot,
		"a large transaction outlasts a stalled sink, in pieces":   testStalledSink,
		"a transaction that was cut short is replayed whole":       testCutTransaction,
		"a table that is ahead skips its changes and keeps stamps": testTableAhead,
		"a table rewritten under the snapshot is copied in full":   testRewriteUnderSnapshot,
		"a migration does not deadlock with a copy's snapshot":     testMigrationUnderSnapshot,
		"a snapshot that is lost with its exporter is transient":   testLostExporter,
		"a table of several parts is copied once, in parallel":     testParallelCopy,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newFixture(t, server))
		})
	}
}

// fixture is a database with the table t, and a sink that remembers what a flow would.
type fixture struct {
	db     *testenv.Database
	source *source

	mu      sync.Mutex
	start   capture.Start // after the last whole transaction
	changes []record.Change
}

func newFixture(t *testing.T, server *testenv.PostgresServer) *fixture {
	db := server.NewDatabase(t)
	db.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, v text)")
	s, err := New(Options{
		URL: db.URL, Slot: db.Name, Publication: db.Name, ManagePublication: true, CopyConnections: 3,
		Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	return &fixture{
		db: db, source: s.(*source), start: capture.Start{
			Tables: map[record.Name]capture.Known{}, Progress: func(capture.Progress) {},
		},
	}
}

func (f *fixture) take(chunk record.Chunk) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, change := range chunk.Changes {
		f.start.Tables[change.Schema.Name] = capture.Known{Origin: change.Schema.Origin}
		if change.Row != nil {
			f.changes = append(f.changes, change)
		}
	}
	if chunk.End != nil {
		f.start.Checkpoint = chunk.End
		for name, known := range f.start.Tables {
			known.Checkpoint = *chunk.End
			f.start.Tables[name] = known
		}
	}
	return nil
}

// now returns where a flow that committed all so far would start.
func (f *fixture) now() capture.Start {
	f.mu.Lock()
	defer f.mu.Unlock()
	start := f.start
	start.Tables = maps.Clone(start.Tables)
	return start
}

// ids returns the keys of the rows that the last session emitted.
func (f *fixture) ids() (ids []int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, change := range f.changes {
		ids = append(ids, change.Row.At(0).Int())
	}
	return ids
}

func (f *fixture) expectRange(t *testing.T, first, last int64) {
	t.Helper()
	ids := slices.Sorted(slices.Values(f.ids()))
	if n := last - first + 1; int64(len(ids)) != n || ids[0] != first || ids[n-1] != last ||
		int64(len(slices.Compact(ids))) != n {
		t.Fatalf("got %d rows, want each of the keys %d to %d once", len(ids), first, last)
	}
}

func (f *fixture) open(t *testing.T) capture.Session {
	t.Helper()
	f.changes = nil
	session, err := f.source.Open(t.Context(), capture.Selection{})
	if err != nil {
		t.Fatal(err)
	}
	return session
}

// once reads all that there is, and acknowledges nothing.
func (f *fixture) once(t *testing.T, start capture.Start) {
	t.Helper()
	session := f.open(t)
	defer session.Close()
	start.Once = true
	if err := session.Run(t.Context(), start, f.take); err != nil {
		t.Fatal(err)
	}
}

// follow runs a session until stop is called.
func (f *fixture) follow(t *testing.T, emit func(record.Chunk) error) (session capture.Session, stop func()) {
	session = f.open(t)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	start := f.now()
	running.Go(func() {
		if err := session.Run(ctx, start, emit); ctx.Err() == nil {
			t.Errorf("the session ended: %v", err)
		}
	})
	stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		_ = session.Close()
	})
	t.Cleanup(stop)
	return session, stop
}

// awaitReport waits until the server has a status report that was sent some time
// from now, and returns the position in it.
func (f *fixture) awaitReport(t *testing.T, after time.Duration) record.Position {
	t.Helper()
	since := time.Now().Add(after)
	var reported []int64
	testenv.Eventually(t, "a status report", func() bool {
		reported = testenv.QueryColumn[int64](t, f.db, `
			SELECT coalesce(flush_lsn - '0/0', 0)::int8 FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid
			WHERE slot_name = $1 AND reply_time > $2`, f.source.Slot, since)
		return len(reported) > 0
	})
	return record.Position(reported[0])
}

func testAcknowledgement(t *testing.T, f *fixture) {
	f.once(t, f.now())
	session, stop := f.follow(t, f.take)
	insert := func(id int) capture.Start {
		f.db.Exec(t, "INSERT INTO t VALUES ($1)", id)
		testenv.Eventually(t, "the insert", func() bool { return len(f.ids()) == id })
		return f.now()
	}
	committed := insert(1)
	insert(2)
	session.Ack(*committed.Checkpoint)
	f.awaitReport(t, statusInterval)
	stop()
	confirmed := testenv.QueryValue[int64](t, f.db,
		"SELECT (confirmed_flush_lsn - '0/0')::int8 FROM pg_replication_slots WHERE slot_name = $1", f.source.Slot)
	if record.Position(confirmed) != committed.Checkpoint.Position {
		t.Fatalf("the slot is at %d, and %d was acknowledged", confirmed, committed.Checkpoint.Position)
	}
	f.once(t, committed)
	f.expectRange(t, 2, 2)
}

func testReplacedSlot(t *testing.T, f *fixture) {
	f.once(t, f.now())
	lost := f.now()
	if _, err := f.source.Release(t.Context()); err != nil {
		t.Fatal(err)
	}
	f.db.Exec(t, "INSERT INTO t VALUES (1)")
	f.source.ResyncWhenLost = true
	session, _ := f.follow(t, f.take)
	f.awaitReport(t, 0)
	session.Ack(*lost.Checkpoint) // as for the barrier before the copy
	if reported := f.awaitReport(t, statusInterval); reported <= lost.Checkpoint.Position {
		t.Fatalf("the new slot was told %d, and so would seem to hold what followed %d", reported, lost.Checkpoint.Position)
	}
	f.expectRange(t, 1, 1)
}

func testStalledSink(t *testing.T, f *fixture) {
	const rows = 30_000 // 30 MB, more than all the buffers on the way
	f.once(t, f.now())
	f.db.Exec(t, "INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, $1::int) g", rows)
	stalled, release := context.WithCancel(t.Context())
	defer release()
	arrived := make(chan struct{})
	announce := sync.OnceFunc(func() { close(arrived) })
	largest, seen := 0, 0
	_, stop := f.follow(t, func(chunk record.Chunk) error {
		if len(chunk.Changes) > 0 {
			announce()
			<-stalled.Done()
		}
		largest = max(largest, chunk.Size())
		seen += len(chunk.Changes)
		if chunk.End != nil && seen > 0 && seen < rows {
			t.Errorf("a checkpoint came after %d of the transaction's rows", seen)
		}
		return f.take(chunk)
	})
	<-arrived
	f.awaitReport(t, senderTimeout+time.Second)
	release()
	testenv.Eventually(t, "the transaction", func() bool { return len(f.ids()) >= rows || t.Failed() })
	stop()
	f.expectRange(t, 1, rows)
	if largest > 1<<20 {
		t.Fatalf("a chunk held %d bytes", largest)
	}
}

// The rows of a COPY share their LSNs, and a commit may share one with the next change.
func testCutTransaction(t *testing.T, f *fixture) {
	const rows = 10_000
	f.once(t, f.now())
	before := f.now()
	var input strings.Builder
	for id := range rows {
		fmt.Fprintln(&input, id+1)
	}
	conn := f.db.Connect(t).PgConn()
	if _, err := conn.CopyFrom(t.Context(), strings.NewReader(input.String()), "COPY t (id) FROM STDIN"); err != nil {
		t.Fatal(err)
	}
	f.db.Exec(t, "INSERT INTO t VALUES ($1)", rows+1)

	session, errCut := f.open(t), errors.New("cut")
	err := session.Run(t.Context(), before, func(chunk record.Chunk) error {
		if chunk.End == nil {
			return errCut
		}
		session.Ack(*chunk.End)
		return f.take(chunk)
	})
	_ = session.Close()
	if !errors.Is(err, errCut) || len(f.ids()) > 0 {
		t.Fatalf("the run ended with %v after %d rows", err, len(f.ids()))
	}
	before = f.now()
	f.once(t, before)
	f.expectRange(t, 1, rows+1)

	// Exactly at the commit of the COPY: the end of its record, or anywhere within.
	last := f.changes[rows-1]
	before.Checkpoint = &record.Checkpoint{Position: last.Position, Stamp: last.Stamp, Resume: before.Checkpoint.Resume}
	f.once(t, before)
	f.expectRange(t, rows+1, rows+1)
}

func testTableAhead(t *testing.T, f *fixture) {
	f.db.Exec(t, "CREATE TABLE u (id int PRIMARY KEY)")
	f.once(t, f.now())
	start := f.now()
	f.db.Exec(t, "INSERT INTO t VALUES (1); INSERT INTO u VALUES (2)")
	f.once(t, start)
	stamp := f.changes[0].Stamp
	ahead := record.Name{Namespace: "public", Table: "t"}
	start.Tables[ahead] = f.now().Tables[ahead]
	f.db.Exec(t, "INSERT INTO t VALUES (3)")
	f.once(t, start)
	f.expectRange(t, 2, 3)
	if got := f.changes[0].Stamp; got != stamp {
		t.Fatalf("the replay stamps the transaction %s, and the table that is ahead has it as %s", got, stamp)
	}
}

// A snapshot from before a rewrite shows the table as empty, without an error.
func testRewriteUnderSnapshot(t *testing.T, f *fixture) {
	f.db.Exec(t, "INSERT INTO t SELECT g, 'a' FROM generate_series(1, 1000) g")
	dial := f.source.config.DialFunc
	rewritten := false
	f.source.config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		// The first connection after the slot is the one that will lock the table.
		if !rewritten && testenv.QueryValue[bool](t, f.db,
			"SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1)", f.source.Slot) {
			f.db.Exec(t, "ALTER TABLE t ALTER v TYPE text USING upper(v)")
			rewritten = true
		}
		return dial(ctx, network, address)
	}
	f.once(t, f.now())
	f.expectRange(t, 1, 1000)
	if v := string(f.changes[0].Row.At(1)); v != "A" {
		t.Fatalf("the copy has %q, from before the rewrite", v)
	}
}

// The snapshot holds t while Varve publishes u, and the migration holds u while it alters t.
func testMigrationUnderSnapshot(t *testing.T, f *fixture) {
	f.db.Exec(t, "INSERT INTO t SELECT g, 'a' FROM generate_series(1, 10) g")
	migration, err := pgx.Connect(t.Context(), f.db.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer disconnect(migration)
	migrated := make(chan error, 1)
	dial, begun := f.source.config.DialFunc, false
	f.source.config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if !begun && testenv.QueryValue[bool](t, f.db,
			"SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1)", f.source.Slot) {
			begun = true
			f.db.Exec(t, "CREATE TABLE u AS SELECT generate_series(11, 20) AS id; ALTER TABLE u ADD PRIMARY KEY (id)")
			if _, err := migration.Exec(t.Context(), "BEGIN; SET statement_timeout = '1min'; LOCK u"); err != nil {
				return nil, err
			}
			go func() {
				_, err := migration.Exec(t.Context(), `
					DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'u'::regclass AND NOT granted) LOOP PERFORM pg_sleep(0.01); END LOOP; END $$;
					ALTER TABLE t ADD added int; COMMIT`)
				migrated <- err
			}()
		}
		return dial(ctx, network, address)
	}
	f.once(t, f.now())
	if err := <-migrated; err != nil {
		t.Fatal("the migration failed:", err)
	}
	f.expectRange(t, 1, 20)
}

func testLostExporter(t *testing.T, f *fixture) {
	dial := f.source.config.DialFunc
	f.source.config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		f.db.Exec(t, `SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
			WHERE datname = current_database() AND query LIKE 'CREATE_REPLICATION_SLOT%'`)
		return dial(ctx, network, address)
	}
	session := f.open(t)
	defer session.Close()
	if err := session.Run(t.Context(), f.now(), f.take); !fault.IsTransient(err) {
		t.Fatalf("the run ended with %v, want a transient error", err)
	}
}

func testParallelCopy(t *testing.T, f *fixture) {
	const rows = 2*rangePages + 100 // one on each page
	f.db.Exec(t, fmt.Sprintf("ALTER TABLE t SET (fillfactor = 10); INSERT INTO t SELECT g, repeat('x', "+
		"700) FROM generate_series(1, %d) g", rows))
	start, connections := f.now(), 0
	start.Progress = func(p capture.Progress) {
		if p.Finished && p.Task == "copy public.t" {
			connections = testenv.QueryValue[int](t, f.db,
				"SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND pid IN (SELECT pid FROM pg_stat_activity "+
					"WHERE datname = current_database() AND application_name = 'varve')")
		}
	}
	f.once(t, start)
	f.expectRange(t, 1, rows)
	if connections != f.source.CopyConnections {
		t.Fatalf("%d connections held the table, want %d", connections, f.source.CopyConnections)
	}
}

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{
		"",
		"postgres://ann:hunter2@127.0.0.1:port/shop",
		"postgres://ann:hunter2/x@127.0.0.1/shop",
		"postgres://ann:hunter2%@127.0.0.1/shop",
		"postgres://ann:hunter2@127.0.0.1/shop?sslmode=sometimes",
		"postgres://ann:hunter2@127.0.0.1/shop?sslmode=verify-full&sslrootcert=missing.pem",
		"host=127.0.0.1 password='hunter2",
		"ann:hunter2@127.0.0.1/shop",
	} {
		_, err := New(Options{URL: url, Slot: "s"})
		if !fault.IsUsage(err) || !strings.Contains(err.Error(), "\n  fix: ") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", url, err)
		}
	}
}
