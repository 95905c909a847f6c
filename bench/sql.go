package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/internal/testenv"
)

// lookups is how many one-key queries a median is taken of.
const lookups = 300

// serveSQL starts `varve serve`, and connects to its SQL port.
func (p pipeline) serveSQL() (*pgx.Conn, *testenv.Process) {
	const token = "the-token-of-a-benchmark"
	s := p.s
	file, err := os.ReadFile(filepath.Join(p.Dir, "varve.yaml"))
	s.must(err)
	p.Write(s, "serve.yaml", fmt.Sprintf("%s\nlisten: {address: \"127.0.0.1:0\", sql: \"127.0.0.1:0\", token: %s}\n", file, token))
	server := (&testenv.Pipeline{Dir: p.Dir, Binary: testenv.VarveWithSQL(s)}).Start(s, "serve", "-c", "serve.yaml")
	address := regexp.MustCompile(`address=(\S+)\n`)
	server.Await(s, "the SQL port", func() bool { return address.MatchString(server.Log()) })
	db, err := pgx.Connect(s.ctx, fmt.Sprintf("postgres://bench:%s@%s/lake", token, address.FindStringSubmatch(server.Log())[1]))
	s.must(err)
	return db, server
}

// threadsCPU returns the CPU time of a running process's threads. It is zero where the system does not tell.
func threadsCPU(pid int) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, thread := range threads {
		var own time.Duration
		if text, err := os.ReadFile(thread); err == nil {
			_, _ = fmt.Sscan(string(text), &own)
		}
		total += own
	}
	return total
}

// benchLookups asks for random keys through the SQL port, one query after another, of a table whose keys each have
// the versions 1, 2, and so on.
func benchLookups(s *session) {
	keys, versions := s.rows, s.large/s.rows
	f := loadVersions(s, keys, versions)
	db, _ := f.serveSQL()
	random := rand.New(rand.NewPCG(1, 2))
	median := func(ask func(id int) (got, want string)) time.Duration {
		var all []time.Duration
		for range lookups {
			began := time.Now()
			got, want := ask(1 + random.IntN(keys))
			all = append(all, time.Since(began))
			if got != want {
				s.Fatalf("a query gives %s, and should give %s", got, want)
			}
		}
		slices.Sort(all)
		return all[len(all)/2]
	}
	balanceOf := func(query string, arguments ...any) string {
		var balance string
		s.must(db.QueryRow(s.ctx, query, arguments...).Scan(nil, nil, nil, nil, nil, &balance, nil, nil))
		return balance
	}
	of := " of " + grouped(keys*versions) + " versions"
	s.within("median time for one key's current row,"+of, median(func(id int) (got, want string) {
		return balanceOf("SELECT * FROM accounts WHERE id = $1", id), event{id, versions}.balance()
	}), 20*time.Millisecond)
	s.within("median time for one key as of an instant,"+of, median(func(id int) (got, want string) {
		seq := 1 + random.IntN(versions)
		return balanceOf("SELECT * FROM as_of('accounts', $1::bigint) WHERE id = $2", seq, id), event{id, seq}.balance()
	}), 20*time.Millisecond)
	s.note("median time for one key's whole history,"+of, milliseconds(median(func(id int) (got, want string) {
		rows := textRows(s, db, fmt.Sprint("SELECT * FROM accounts__history WHERE id = ", id))
		return fmt.Sprint(len(rows), " versions"), fmt.Sprint(versions, " versions")
	})))
}
