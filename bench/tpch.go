package main

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/internal/testenv"
)

//go:embed peers/tpch.py
var tpchScript string

// tpchInstant lies between the two dates at which the script's rows come.
const tpchInstant = "2026-01-15"

func tpchKeys() map[string]string {
	return map[string]string{
		"customer": "c_custkey", "lineitem": "l_orderkey, l_linenumber", "nation": "n_nationkey", "orders": "o_orderkey",
		"part": "p_partkey", "partsupp": "ps_partkey, ps_suppkey", "region": "r_regionkey", "supplier": "s_suppkey",
	}
}

// tpchRun is what the script prints.
type tpchRun struct {
	Version string
	Answers []struct {
		SQL     string
		Seconds float64
		CPU     float64
		Rows    [][]string
	}
}

// benchTPCH asks TPC-H's queries of a history in which a third of the rows have changed since the instant, and of
// plain Parquet files of that instant's rows.
func benchTPCH(s *session) {
	p := newTPCHPipeline(s)
	python := func(args ...string) *exec.Cmd {
		return exec.Command(testenv.Program(s, "peer-tpch", "python"), append([]string{"-c", tpchScript}, args...)...)
	}
	scale := float64(s.rows) / 1e6
	s.Logf("generating the scale factor %g", scale)
	s.execute(python("generate", p.Dir, fmt.Sprint(scale)))
	for _, part := range []string{"first", "later"} {
		for table := range tpchKeys() {
			file := filepath.Join(p.Dir, "in", table, part+".parquet")
			earlier := time.Now().Add(-time.Hour) // or Varve would wait to see whether the file still grows
			s.must(os.MkdirAll(filepath.Dir(file), 0o755))
			s.must(os.Rename(filepath.Join(p.Dir, part, table+".parquet"), file))
			s.must(os.Chtimes(file, earlier, earlier))
			// Flows that run together share the memory, and so write smaller files.
			s.execute(p.command("run", "--once", "--flow", table))
		}
	}

	db, server := p.serveSQL()
	_, err := db.Exec(s.ctx, "SET varve.as_of = '"+tpchInstant+"'")
	s.must(err)
	var own, plain rounds
	var peer tpchRun
	var ratios, cpuRatios []float64
	for range s.rounds {
		s.must(json.Unmarshal([]byte(s.output(python("query", p.Dir))), &peer))
		var mine, theirs usage
		var each []string
		for i, answer := range peer.Answers {
			if got, want := canonical(textRows(s, db, answer.SQL)), canonical(answer.Rows); !slices.Equal(got, want) {
				s.Fatalf("query %d gives %.500q, and on plain Parquet %.500q", i+1, got, want)
			}
			cpu, began := threadsCPU(server.PID()), time.Now()
			textRows(s, db, answer.SQL)
			took := time.Since(began)
			mine.wall += took
			mine.cpu += threadsCPU(server.PID()) - cpu
			theirs.cpu += time.Duration(answer.CPU * float64(time.Second))
			theirs.wall += time.Duration(answer.Seconds * float64(time.Second))
			each = append(each, fmt.Sprintf("%d: %.1f", i+1, took.Seconds()/answer.Seconds))
		}
		s.Logf("each query's time ÷ the peer's: %s", strings.Join(each, ", "))
		own = append(own, mine)
		plain = append(plain, theirs)
		ratios = append(ratios, mine.timesAsLong(theirs))
		cpuRatios = append(cpuRatios, mine.cpu.Seconds()/theirs.cpu.Seconds())
	}
	s.usesServer("DuckDB " + peer.Version)
	s.record("22 queries as of an instant: Varve", len(peer.Answers), own)
	s.record("22 queries: DuckDB on plain Parquet", len(peer.Answers), plain)
	slices.Sort(ratios)
	s.atMost("time for TPC-H as of an instant ÷ DuckDB's on plain Parquet", ratios[len(ratios)/2], 2)
	slices.Sort(cpuRatios)
	s.compare("the same in CPU time, which other work on the machine disturbs less", cpuRatios[len(cpuRatios)/2])
}

func newTPCHPipeline(s *session) pipeline {
	var sources, flows strings.Builder
	for _, table := range slices.Sorted(maps.Keys(tpchKeys())) {
		fmt.Fprintf(&sources, "\n  %s_feed: {type: file, path: ./in/%[1]s/*.parquet}", table)
		fmt.Fprintf(&flows, "\n  %s: {from: %[1]s_feed, into: lake.main.%[1]s, "+
			"auto_cdc: {keys: [%s], sequence_by: [seq], except_column_list: [seq]}}", table, tpchKeys()[table])
	}
	return pipeline{s: s, Pipeline: testenv.NewPipeline(s, fmt.Sprintf(
		"name: tpch\nsources:%s\ntargets: {lake: {type: iceberg, warehouse: ./warehouse}}\nflows:%s\n", &sources, &flows))}
}

// textRows returns the rows of a query, with no text for NULL.
func textRows(s *session, db *pgx.Conn, query string) (rows [][]string) {
	results, err := db.PgConn().Exec(s.ctx, query).ReadAll()
	s.must(err)
	for _, row := range results[0].Rows {
		values := make([]string, len(row))
		for i, value := range row {
			values[i] = string(value)
		}
		rows = append(rows, values)
	}
	return rows
}

// canonical puts rows in order, and cuts their numbers to the digits that do not depend on the order of a sum.
func canonical(rows [][]string) (lines []string) {
	for _, row := range rows {
		var line strings.Builder
		for _, value := range row {
			if number, err := strconv.ParseFloat(value, 64); err == nil {
				value = strconv.FormatFloat(number, 'g', 12, 64)
			}
			line.WriteString(value + "|")
		}
		lines = append(lines, line.String())
	}
	slices.Sort(lines)
	return lines
}
