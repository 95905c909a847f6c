package main

import (
	"bufio"
	_ "embed"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/varve-cdc/varve/internal/testenv"
)

//go:embed peers/iceberg_scan.py
var icebergScan string

// query is one read of a table, and the rows that it must give.
type query struct {
	name, where string
	asOf        string // "" for a history
	want        digest
}

// loadVersions returns a feed whose keys each have the versions 1, 2, and so on, in a batch for each.
func loadVersions(s *session, keys, versions int) *feed {
	f := newFeed(s)
	s.Logf("loading %d versions of %s keys", versions, grouped(keys))
	for seq := 1; seq <= versions; seq++ {
		f.take("load", events(keys, func(i int) event { return event{i + 1, seq} }))
	}
	return f
}

// benchQueries reads a table whose keys each have the versions 1, 2, and so on, with Varve and with PyIceberg.
func benchQueries(s *session) {
	keys, versions := s.rows, s.large/s.rows
	f := loadVersions(s, keys, versions)
	s.usesServer("PyIceberg " +
		s.output(exec.Command(testenv.Python(s), "-c", "import pyiceberg; print(pyiceberg.__version__, end='')")))
	metadata := f.metadataLocation()
	secondsFile := filepath.Join(f.Dir, "seconds")

	for _, q := range queries(keys, versions) {
		varve := func() *exec.Cmd { return f.command(q.arguments()...) }
		peer := func() *exec.Cmd {
			cmd := exec.Command(testenv.Python(s), "-c", icebergScan, metadata, secondsFile, q.where)
			if q.asOf != "" {
				cmd.Args = append(cmd.Args, q.asOf)
			}
			return cmd
		}
		if own, other := f.digestOf(varve()), f.digestOf(peer()); own != q.want || other != q.want {
			s.Fatalf("%s should give %+v, but Varve gives %+v and PyIceberg %+v", q.name, q.want, own, other)
		}
		var own, whole, started rounds
		for range s.rounds {
			own, whole = append(own, s.measure(varve())), append(whole, s.measure(peer()))
			text, err := os.ReadFile(secondsFile)
			s.must(err)
			wall, err := time.ParseDuration(string(text))
			s.must(err)
			started = append(started, usage{wall: wall})
		}
		mine := s.record(q.name+": Varve", q.want.rows, own)
		s.record(q.name+": PyIceberg", q.want.rows, whole)
		s.record(q.name+": PyIceberg, once started", q.want.rows, started)
		s.compare("time for "+q.name+", PyIceberg ÷ Varve", whole.typical().timesAsLong(mine.usage))
		s.compare("the same without Python's start-up", started.typical().timesAsLong(mine.usage))
	}
}

func queries(keys, versions int) []query {
	middle, key := (versions+1)/2, (keys+1)/2
	all := query{name: "an as-of query of all rows", asOf: strconv.Itoa(middle)}
	city := query{name: "an as-of query of one city", asOf: all.asOf, where: "city = 'city 7'"}
	history := query{name: "one key's history", where: fmt.Sprint("id = ", key)}
	for id := 1; id <= keys; id++ {
		row := event{id, middle}.row()
		all.want.add(row)
		if id%1000 == 7 {
			city.want.add(row)
		}
	}
	for seq := 1; seq <= versions; seq++ {
		end := strconv.Itoa(seq + 1)
		if seq == versions {
			end = ""
		}
		history.want.add(fmt.Sprintf("%s,%d,%s", event{key, seq}.row(), seq, end))
	}
	return []query{all, city, history}
}

func (q query) arguments() []string {
	args := []string{"history", "main.accounts", "--format", "csv"}
	if q.asOf != "" {
		args = []string{"query", "main.accounts", "--format", "csv", "--as-of", q.asOf}
	}
	if q.where != "" {
		args = append(args, "--where", q.where)
	}
	return args
}

// digest stands for some rows, in any order.
type digest struct {
	rows int
	sum  uint64
}

func (d *digest) add(row string) {
	d.rows++
	d.sum += xxh3.HashString(row)
}

// digestOf runs a program that prints accounts as CSV.
func (f *feed) digestOf(cmd *exec.Cmd) (d digest) {
	const updatedAt = 7
	s := f.s
	file, err := os.Create(filepath.Join(f.Dir, "result.csv"))
	s.must(err)
	defer file.Close()
	cmd.Stdout = file
	s.execute(cmd)
	_, err = file.Seek(0, io.SeekStart)
	s.must(err)
	reader := csv.NewReader(bufio.NewReaderSize(file, 1<<20))
	_, err = reader.Read() // the header
	s.must(err)
	for {
		fields, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return d
		}
		s.must(err)
		// PyArrow spells it otherwise.
		at, err := time.Parse(time.RFC3339Nano, strings.Replace(fields[updatedAt], " ", "T", 1))
		s.must(err)
		fields[updatedAt] = at.UTC().Format(time.RFC3339Nano)
		d.add(strings.Join(fields, ","))
	}
}
