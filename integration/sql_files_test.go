package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestAQuerysFilesStayUntilItEnds(t *testing.T) {
	t.Parallel()
	f := newSQLFlow(t, testenv.Postgres(t).NewDatabase(t), pgOptions{})
	f.sync(sqlShop)
	s := serveSQL(t, f.Pipeline, "serve")
	c := connectSQL(t, s.urlOf("lake"))

	// The table's turn comes only after more rows than are computed ahead.
	c.expect("BEGIN; DECLARE late CURSOR FOR SELECT n FROM range(3000000) r(n) UNION ALL SELECT id FROM orders WHERE id = 4; FETCH late", "0")
	for path := range sizesBelow(t, filepath.Join(f.Dir, "warehouse", "public")) {
		if strings.HasSuffix(path, ".parquet") {
			guaranteeCheck(t, os.Remove(path))
		}
	}
	c.expect("MOVE 2999998 late; FETCH ALL late", "2999999; 4")
	c.refuses("FROM orders", "58030")
}

func TestACachedTableIsReadFromMemoryAndIsNeverStale(t *testing.T) {
	t.Parallel()
	f, then := openSQLShop(t, pgOptions{})
	s := serveSQL(t, f.Pipeline, "serve")
	c := connectSQL(t, s.urlOf("lake"))
	const cities, past = "SELECT city FROM users ORDER BY id", "SET varve.as_of = '%s';"
	readsFiles := func() bool { return strings.Contains(c.text("EXPLAIN "+cities), "PARQUET") }

	c.expect(fmt.Sprintf("CACHE TABLE users;"+past+"CACHE TABLE public.users;"+cities, then), "Oslo; Cork")
	if readsFiles() {
		t.Error("the cached table is read from its files")
	}
	f.sync("UPDATE users SET city = 'Bray' WHERE id = 2")
	c.expect(cities, "Oslo; Cork")
	c.expect("RESET varve.as_of;"+cities, "Lisbon; Bray")
	if readsFiles() {
		t.Error("the table is not cached again after its change")
	}

	f.Run(t, "forget", "public.users", "--key", "id=1", "--yes")
	c.expect(cities, "Bray")
	c.expect(fmt.Sprintf(past+cities, then), "Cork")
	c.text("UNCACHE TABLE users")
	if !readsFiles() {
		t.Error("the table is still cached")
	}
}

// bucketReads counts the requests for data files of a table.
type bucketReads struct {
	mu    sync.Mutex
	files map[string]bool
}

func (b *bucketReads) intercept(r *http.Request, serve func() *httptest.ResponseRecorder) *httptest.ResponseRecorder {
	if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/public/") && strings.HasSuffix(r.URL.Path, ".parquet") {
		b.mu.Lock()
		b.files[r.URL.Path] = true
		b.mu.Unlock()
	}
	return serve()
}

// during returns how many files some work reads.
func (b *bucketReads) during(work func()) int {
	b.mu.Lock()
	b.files = map[string]bool{}
	b.mu.Unlock()
	work()
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.files)
}

func TestABucketsFilesArePrunedAndCachedWithinABoundUntilTheyAreForgotten(t *testing.T) {
	t.Parallel()
	store := testenv.MinIO(t)
	proxy := testenv.Proxy(t, store.URL)
	reads := &bucketReads{files: map[string]bool{}}
	proxy.Intercept(reads.intercept)
	warehouse := fmt.Sprintf("%q, catalog: {type: sql, uri: \"sqlite:///catalog.db\"}, properties: %s",
		store.NewLocation(), testenv.PropertiesYAML(store.PropertiesThrough(proxy.URL)))
	f := newSQLFlow(t, testenv.Postgres(t).NewDatabase(t), pgOptions{warehouse: warehouse})

	// Each of three commits writes a file that is too large to be merged at once.
	const secret = "a-value-to-forget"
	insert := "INSERT INTO t SELECT n, md5(n::text) || md5(n || 'a') FROM generate_series(%d, %d) n"
	f.sync(pgTable, fmt.Sprintf(insert, 1, 40_000), "UPDATE t SET v = '"+secret+"' WHERE id = 1")
	first := instantText(f.clock())
	f.sync(fmt.Sprintf(insert, 40_001, 80_000))
	f.sync(fmt.Sprintf(insert, 80_001, 120_000))
	ask := func(want string, args ...string) int {
		t.Helper()
		return reads.during(func() { f.Fails(t, 0, []string{want}, append([]string{"sql"}, args...)...) })
	}
	for _, step := range []struct {
		files int
		want  string
		args  []string
	}{
		{1, "40000", []string{"--as-of", first, "SELECT count(*) FROM t"}},
		{1, "90001", []string{"SELECT a.id FROM t a LEFT JOIN range(1) ON true WHERE a.id = 90001"}},
		{1, "120000", []string{"SELECT count(*) FROM t"}},
		{0, secret, []string{"SELECT v FROM t WHERE id % 100000000 = 1"}},
	} {
		if files := ask(step.want, step.args...); files != step.files {
			t.Errorf("%q read %d files of the bucket, want %d", step.args, files, step.files)
		}
	}

	// A server with a state folder of its own, as on another machine, finds out by itself.
	state := filepath.Join(f.Dir, ".varve")
	remote := &testenv.Pipeline{Dir: t.TempDir(), Binary: f.Binary}
	file, err := os.ReadFile(filepath.Join(f.Dir, "varve.yaml"))
	guaranteeCheck(t, err)
	remote.Write(t, "varve.yaml", strings.Replace(string(file), "///catalog.db", "///"+filepath.Join(f.Dir, "catalog.db"), 1))
	remote.Write(t, ".varve/other", "")
	s := serveSQL(t, remote, "serve")
	connectSQL(t, s.urlOf("lake")).expect("SELECT v FROM t WHERE id = 1", secret)
	copies := filepath.Join(remote.Dir, ".varve", "sql", "cache")
	if len(sizesBelow(t, copies)) != 1 || len(sizesBelow(t, filepath.Join(state, "sql", "cache"))) != 3 {
		t.Fatalf("the caches have %v and %v", sizesBelow(t, copies), sizesBelow(t, filepath.Join(state, "sql")))
	}
	f.Run(t, "forget", "public.t", "--key", "id=1", "--yes")
	if left := sizesBelow(t, filepath.Join(state, "sql")); len(left) > 0 {
		t.Errorf("forget has left %v", left)
	}
	s.Await(t, "the other cache to be swept", func() bool {
		left, _ := filepath.Glob(filepath.Join(copies, "*", "*"))
		return left == nil
	})

	const bound = 4 << 20
	f.configure(pgOptions{warehouse: warehouse, top: "sql: {cache: 4MiB}"})
	ask("119999", "SELECT count(DISTINCT v) FROM t")
	var size int64
	for _, own := range sizesBelow(t, filepath.Join(state, "sql")) {
		size += own
	}
	if size == 0 || size > bound {
		t.Errorf("the cache holds %d bytes", size)
	}
}

// A SQL target gives only the rows that the conditions leave, so any that is taken too far shows in the result.
func TestPruningLeavesOutNoRowOrColumnThatAQueryNeeds(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	f := newSQLFlow(t, server.NewDatabase(t), pgOptions{})
	f.Write(t, "varve.yaml", fmt.Sprintf(`name: %s
%s
sources: {db: {type: postgres, url: %q}}
targets: {pg: {type: postgres, url: %q}}
flows: {history: {from: db.public.*, into: pg, auto_cdc: {}}}
`, f.name, sqlListen, f.db.URL, server.NewDatabase(t).URL))
	f.sync(`CREATE TABLE a (id int PRIMARY KEY, n numeric(4,1), word text, at timestamptz); CREATE TABLE b (id int PRIMARY KEY, m int);
		INSERT INTO a SELECT i, i / 2.0, 'w' || i, timestamptz '2026-01-01Z' + i * interval '1h' FROM generate_series(1, 9) i;
		INSERT INTO b SELECT i, i FROM generate_series(5, 14) i`)
	c := connectSQL(t, serveSQL(t, f.Pipeline, "serve").urlOf("pg", "TimeZone", "Asia/Tokyo"))
	source := connectSQL(t, f.db.URL)
	source.text("SET TimeZone = 'Asia/Tokyo'")
	for _, query := range []string{
		"SELECT id FROM a WHERE 3 < id AND id <= 5.5 AND n >= 2", "SELECT id FROM a WHERE id IN (7, 2, -1) OR word = 'w4'",
		"SELECT id FROM a WHERE id NOT IN (2, 3) AND NOT id BETWEEN 5 AND 8", "SELECT id FROM a WHERE word BETWEEN 'w2' AND 'w4' AND id <> 3",
		"SELECT id FROM a WHERE at < '2026-01-01 12:00:00' AND at >= TIMESTAMP '2026-01-01 11:00:00'",
		"SELECT id FROM a WHERE at <= '2026-01-01 01:00:00-02'", "SELECT id FROM a WHERE n = '1'::int",
		"SELECT id FROM a FULL JOIN b USING (id) WHERE id > 8", "SELECT a.id FROM a LEFT JOIN b ON b.id = a.id + 4 WHERE a.id < 4 AND b.m >= 6",
		"SELECT a.id FROM a LEFT JOIN b ON b.id = a.id AND b.m > 7 WHERE b.id IS NULL", "SELECT b.id FROM a b, b a WHERE a.id = 14 AND b.id = a.m - 13",
		"SELECT id FROM b x (m, id) WHERE id = 5", "SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE id = 14 AND a.id = 2)",
		"SELECT count(*) FROM a NATURAL JOIN b", "SELECT count(*) FROM a JOIN b USING (id)", "SELECT to_json(b) ->> 'm' FROM b WHERE id = 5",
		"SELECT y FROM b other (x, y)", "SELECT count(*) FROM (SELECT DISTINCT * FROM a) every",
		"SELECT id FROM (SELECT id FROM a ORDER BY id LIMIT 3) first WHERE id > 2", "WITH a AS (SELECT id + 1 AS id FROM a) SELECT id FROM a WHERE id = 2",
	} {
		want := source.text(query + " ORDER BY 1")
		if want == "" {
			t.Errorf("%s has no rows, and so shows nothing", query)
		}
		c.expect(query+" ORDER BY 1", want)
	}
}
