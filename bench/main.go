// Command bench measures the real binary beside its peers, and prints the results
// as Markdown. docs/benchmarks.md describes the workloads and the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// options are the flags. The targets are set for their defaults.
type options struct {
	names    []string
	rows     int
	large    int
	batch    int
	rounds   int
	span     time.Duration
	mariadb  bool
	only     string
	profiles string
	save     string
	chart    string
}

type benchmark struct {
	name string
	run  func(*session)
}

// benchmarks are in the order in which they run.
func benchmarks() []benchmark {
	return []benchmark{
		{"postgres", benchPostgres},
		{"shapes", benchShapes},
		{"view", benchView},
		{"mysql", benchMySQL},
		{"hotkey", benchHotKey},
		{"merge", benchMerge},
		{"queries", benchQueries},
		{"tpch", benchTPCH},
		{"lookups", benchLookups},
		{"tables", benchTables},
		{"events", benchEvents},
		{"spill", benchSpill},
		{"exec", benchExec},
		{"latency", benchLatency},
		{"commit", benchCommit},
		{"memory", func(s *session) { benchMemory(s, startPostgres(s)) }},
		{"resume", benchResume},
		{"mysql-memory", func(s *session) { benchMemory(s, startMySQL(s)) }},
	}
}

func benchmarkNames() (names []string) {
	for _, b := range benchmarks() {
		names = append(names, b.name)
	}
	return names
}

func main() {
	log.SetFlags(log.Ltime)
	if os.Getenv(asProgram) != "" {
		if err := runAsProgram(); err != nil {
			log.Fatal(err)
		}
		return
	}
	o, err := parseFlags(os.Args[1:])
	switch {
	case errors.Is(err, flag.ErrHelp):
	case err != nil:
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	default:
		if err := runAll(o, os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, "bench:", err)
			os.Exit(1)
		}
	}
}

func parseFlags(args []string) (o options, err error) {
	known := benchmarkNames()
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	names := flags.String("run", "postgres,shapes,view,mysql,hotkey,merge,queries,tpch,lookups,events,spill,exec,latency,commit,memory",
		"the benchmarks to run, of "+strings.Join(known, ", ")+"; or none, to print what -save holds")
	flags.IntVar(&o.rows, "rows", 1_000_000, "rows of the usual table, changes of a backlog, and versions of the hot key")
	flags.IntVar(&o.large, "large", 0, "rows of the large table (default 10 times -rows)")
	flags.IntVar(&o.batch, "batch", 10_000, "changes of a batch, in merge and hotkey")
	flags.IntVar(&o.rounds, "rounds", 3, "how often a run is repeated; the median is reported")
	flags.DurationVar(&o.span, "span", 10*time.Second, "how long a latency is measured for, up to 50s")
	flags.BoolVar(&o.mariadb, "mariadb", false, "use MariaDB in place of MySQL 8")
	flags.StringVar(&o.only, "step", "", "in spill, run only the step of this `name`")
	flags.StringVar(&o.profiles, "profiles", "", "write a CPU profile of each kind of Varve run into this `folder`")
	flags.StringVar(&o.save, "save", "",
		"keep the results in this `file`, in place of earlier ones of the same benchmarks, and print all that it holds")
	flags.StringVar(&o.chart, "chart", "", "write an SVG chart of the results against their targets to this `file`")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if o.large == 0 {
		o.large = 10 * o.rows
	}
	if *names != "none" || o.save == "" {
		o.names = strings.Split(*names, ",")
	}
	for _, name := range slices.Concat(o.names, flags.Args()) {
		if !slices.Contains(known, name) || flags.NArg() > 0 {
			return o, fmt.Errorf("cannot run %q\n  fix: give -run some of %s",
				strings.Join(args, " "), strings.Join(known, ","))
		}
	}
	if o.rounds < 1 || o.batch < 1 || o.rows < max(o.batch, perTransaction) || o.large < o.rows {
		return o, fmt.Errorf("the sizes do not fit together\n  fix: keep 1 ≤ -batch ≤ -rows ≤ -large, "+
			"%d ≤ -rows and 1 ≤ -rounds", perTransaction)
	}
	if o.span < time.Second || o.span > 50*time.Second {
		return o, errors.New("-span is out of range\n  fix: give 1s to 50s")
	}
	if slices.Contains(o.names, "mysql") {
		o.names = append(o.names, "postgres") // its rate is the target
	}
	for _, file := range []string{o.save, o.chart} { // now, and not after an hour's work
		if _, err := os.Stat(filepath.Dir(file)); err != nil {
			return o, fmt.Errorf("cannot write %s: %w\n  fix: create its folder", file, err)
		}
	}
	if o.profiles != "" {
		if o.profiles, err = filepath.Abs(o.profiles); err == nil {
			err = os.MkdirAll(o.profiles, 0o755)
		}
	}
	return o, err
}

// runAll prints what was measured, even after a failure or an interrupt. It
// fails unless every benchmark that it prints finished and met its targets.
func runAll(o options, out io.Writer) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r := &report{options: o}
	if o.save != "" {
		if r.results, err = loadResults(o.save); err != nil {
			return err
		}
	}
	for _, b := range benchmarks() {
		if !slices.Contains(o.names, b.name) {
			continue
		}
		if result := runSession(ctx, b, r); result.finished && o.save != "" {
			err = errors.Join(err, saveResult(o.save, result))
		}
	}
	if len(r.results) == 0 {
		return fmt.Errorf("%s holds no results\n  fix: give -run some benchmarks", o.save)
	}
	r.print(out)
	if o.chart != "" {
		err = errors.Join(err, os.WriteFile(o.chart, []byte(r.chart()), 0o644))
	}
	if !r.passed() {
		err = errors.Join(err, errors.New("a benchmark did not finish, or missed a target"))
	}
	return err
}
