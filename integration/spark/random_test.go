package spark

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

var drawSeeds = flag.String("draw", "", "write the random cases of these seeds, as in 1-50, with no results")

const (
	feedsPerStatement = 10
	batchesPerFeed    = 4
	// instants is how many values the first part of a sequence takes. It is small, so that events interleave.
	instants = 12
)

// TestDrawRandomCases is a tool, which does nothing without -draw.
func TestDrawRandomCases(t *testing.T) {
	if *drawSeeds == "" {
		t.Skip("runs with -draw")
	}
	var first, last uint64
	_, err := fmt.Sscanf(*drawSeeds, "%d-%d", &first, &last)
	must(t, err)
	for seed := first; seed <= last; seed++ {
		must(t, os.WriteFile(fmt.Sprintf("%s/random/%03d", casesFolder, seed), []byte(drawCases(seed)), 0o644))
	}
}

// drawCases returns a file with one statement, and some feeds that each have ids of their own.
func drawCases(seed uint64) string {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	s := d.statement()
	batches := make([][]string, batchesPerFeed)
	for feed := range feedsPerStatement {
		for _, key := range d.keys(s, feed) {
			for _, arrival := range d.arrivals(s, key) {
				batches[arrival.batch] = append(batches[arrival.batch], arrival.line(s))
			}
		}
	}

	var definitions []string
	for _, c := range s.columns {
		definitions = append(definitions, c.name+" "+c.dataType)
	}
	var file strings.Builder
	fmt.Fprintf(&file, "feed\n%s\n----\n\nflow\n%s\n----\n", strings.Join(definitions, ", "), s.text)
	for _, lines := range batches {
		fmt.Fprintf(&file, "\nbatch\n%s\n----\n\ntable\n----\n", strings.Join(d.shuffled(lines), "\n"))
	}
	return file.String()
}

// dice draws the parts of a case.
type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d dice) shuffled(items []string) []string {
	items = slices.Clone(items)
	d.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

// some returns at least one of the items, in any order.
func (d dice) some(items []string) []string { return d.shuffled(items)[:1+d.IntN(len(items))] }

func without(items []string, others ...string) []string {
	return slices.DeleteFunc(slices.Clone(items), func(item string) bool { return slices.Contains(others, item) })
}

// statement is a flow and the columns of its feed.
type statement struct {
	text     string
	columns  []column
	keys     []string
	sequence []string
	isType2  bool
	// tracked has the columns that TRACK HISTORY ON lists, where it has no EXCEPT.
	tracked []string
}

func (s *statement) dataType(name string) string {
	return s.columns[slices.IndexFunc(s.columns, func(c column) bool { return c.name == name })].dataType
}

func (s *statement) names() (names []string) {
	for _, c := range s.columns {
		names = append(names, c.name)
	}
	return names
}

func (d dice) statement() *statement {
	s := &statement{keys: []string{"id"}, sequence: []string{"seq"}, isType2: !d.oneIn(3)}
	s.columns = []column{{"id", d.pick("int", "bigint", "string")}}
	if d.oneIn(2) {
		s.keys = append(s.keys, "zone")
		s.columns = append(s.columns, column{"zone", d.pick("string", "date", "boolean", "decimal(6,2)")})
	}
	s.columns = append(s.columns, column{"seq", d.pick("int", "bigint", "decimal(6,2)", "date", "timestamp", "timestamptz", "string")})
	if d.oneIn(3) {
		s.sequence = append(s.sequence, "tie")
		s.columns = append(s.columns, column{"tie", d.pick("int", "string")})
	}
	s.columns = append(s.columns, column{"op", "string"}, column{"a", "string"}, column{"b", "bigint"},
		column{"c", d.pick("double", "boolean", "decimal(6,2)", "date")})

	stored, columnsClause := d.columnsClause(s)
	clauses := []string{
		"CREATE STREAMING TABLE target;",
		"CREATE FLOW changes AS AUTO CDC INTO target FROM STREAM(feed)",
		"KEYS (" + d.list(d.shuffled(s.keys)) + ")",
		d.deleteClause(),
		"SEQUENCE BY " + d.sequenceExpression(s),
		columnsClause,
	}
	if s.isType2 {
		clauses = append(clauses, "STORED AS SCD TYPE 2", d.trackClause(s, without(stored, s.keys...)))
	} else {
		clauses = append(clauses, d.pick("", "STORED AS SCD TYPE 1"))
	}
	s.text = strings.Join(without(clauses, ""), "\n") + ";"
	return s
}

// list spells some of the names in capitals or in backticks.
func (d dice) list(names []string) string {
	var spelled []string
	for _, name := range names {
		spelled = append(spelled, d.pick(name, name, name, name, strings.ToUpper(name), "`"+name+"`"))
	}
	return strings.Join(spelled, ", ")
}

func (d dice) deleteClause() string {
	if d.oneIn(8) {
		return ""
	}
	return "APPLY AS DELETE WHEN " + d.pick(
		`op = 'D'`, `op = "D"`, `op IN ('D', 'd')`, `lower(op) = 'd'`, `op <> 'U'`, `NOT (op <=> 'U')`, `op LIKE 'D%'`,
		`op IS NULL OR op = 'D'`, `op = 'D' AND b > 0`, `op NOT IN ('U', 'd')`, `coalesce(op, 'D') = 'D'`,
		`CASE WHEN op = 'U' THEN false ELSE b BETWEEN 0 AND 1 END`)
}

func (d dice) sequenceExpression(s *statement) string {
	first := "seq"
	if s.dataType("seq") == "bigint" {
		first = d.pick("seq", "-seq", "seq * 10 + 1")
	}
	if len(s.sequence) == 1 {
		return first
	}
	return d.pick("STRUCT", "struct", "") + "(" + first + ", tie)"
}

func (d dice) columnsClause(s *statement) (stored []string, clause string) {
	others := without(s.names(), s.keys...)
	switch d.IntN(4) {
	case 0:
		return s.names(), ""
	case 1:
		stored = d.shuffled(append(d.some(others), s.keys...))
		return stored, "COLUMNS (" + d.list(stored) + ")"
	case 2:
		left := d.some(without(others, "a"))
		return without(s.names(), left...), "COLUMNS * EXCEPT (" + d.list(left) + ")"
	default:
		left := append([]string{"op"}, s.sequence...)
		return without(s.names(), left...), "COLUMNS * EXCEPT (" + d.list(left) + ")"
	}
}

// trackClause always says whether a stored column of the sequence is tracked, since the defaults differ.
func (d dice) trackClause(s *statement, stored []string) string {
	data := without(stored, s.sequence...)
	untracked := without(stored, data...)
	if d.oneIn(2) {
		s.tracked = d.some(stored)
		return "TRACK HISTORY ON (" + d.list(s.tracked) + ")"
	}
	if len(data) > 0 && !d.oneIn(3) {
		untracked = append(untracked, d.some(data)...)
	}
	if len(untracked) == 0 {
		return ""
	}
	return "TRACK HISTORY ON * EXCEPT (" + d.list(untracked) + ")"
}

// ordinal returns the nth of some values of a type, which rise with n. The numbers pass zero.
func ordinal(dataType string, n int) string {
	switch dataType {
	case "boolean":
		return fmt.Sprint(n%2 == 1)
	case "decimal(6,2)":
		return fmt.Sprintf("%.2f", float64(n-3)/4)
	case "double":
		return []string{"-1.5", "0", "NaN"}[n%3]
	case "date":
		return time.Date(1969, 12, 28+n, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
	case "timestamp", "timestamptz":
		return time.Date(2026, 1, 1, 0, 0, 0, n*250_000_000, time.UTC).Format("2006-01-02T15:04:05.999999")
	case "string":
		// The last two have the other order in UTF-16.
		return []string{"''", "10", "9", "A", "B", "a", "aa", "b", "z", "é", "ｚ", "𝑧"}[n]
	default:
		return fmt.Sprint(n - 3)
	}
}

// event has a word for each column.
type event map[string]string

// keys returns those of one feed, as events that have only their key.
func (d dice) keys(s *statement, feed int) (keys []event) {
	for i := range 1 + d.IntN(2) {
		key := event{"id": fmt.Sprint(10*(feed+10) + i)}
		if len(s.keys) > 1 {
			key = event{"id": fmt.Sprint(10 * (feed + 10)), "zone": ordinal(s.dataType("zone"), i)}
		}
		keys = append(keys, key)
	}
	return keys
}

// arrival is an event in a batch.
type arrival struct {
	event
	batch int
}

func (a arrival) line(s *statement) string {
	var words []string
	for _, name := range s.names() {
		words = append(words, a.event[name])
	}
	return strings.Join(words, " ")
}

// arrivals draws one key's events. Each goes into any batch, so most are late or early.
func (d dice) arrivals(s *statement, key event) (all []arrival) {
	previous := d.changed(s, key, 1)
	for _, instant := range slices.Sorted(slices.Values(d.Perm(instants)[:2+d.IntN(6)])) {
		for _, tie := range d.secondParts(s) {
			previous = d.changed(s, previous, 3)
			previous["seq"] = ordinal(s.dataType("seq"), instant)
			previous["tie"] = tie
			first := arrival{previous, d.IntN(batchesPerFeed)}
			all = append(all, first)
			all = append(all, d.echo(s, first)...)
		}
	}
	return all
}

// secondParts returns one for each event that shares a first part of the sequence. Of those events, Type 2 sees
// only the last in Varve. That gives Spark's versions only where each first part begins a version anyway.
func (d dice) secondParts(s *statement) (parts []string) {
	if len(s.sequence) == 1 {
		return []string{""}
	}
	events := 1
	if !s.isType2 || slices.Contains(s.tracked, "seq") {
		events += d.IntN(2)
	}
	for _, n := range d.Perm(instants)[:events] {
		parts = append(parts, ordinal(s.dataType("tie"), n))
	}
	return parts
}

// echo draws what else comes with an event's key and sequence: mostly nothing, or a repeat, or another event.
// The only tie that Spark gives to the later event, as Varve does, is that of Type 1 with an upsert of a later batch.
func (d dice) echo(s *statement, first arrival) []arrival {
	later := first.batch + d.IntN(batchesPerFeed-first.batch)
	switch {
	case d.oneIn(6):
		return []arrival{{first.event, later}}
	case d.oneIn(3) && later > first.batch && !s.isType2:
		upsert := d.changed(s, first.event, 2)
		upsert["op"] = "U"
		return []arrival{{upsert, later}}
	default:
		return nil
	}
}

// changed returns a copy of an event with a new op, in which one in n of the data columns is drawn anew.
func (d dice) changed(s *statement, from event, n int) event {
	next := maps.Clone(from)
	next["op"] = d.pick("U", "U", "U", "U", "U", "U", "U", "D", "D", "d", "NULL")
	if d.oneIn(n) {
		next["a"] = d.pick("x", "X", "''", "NULL")
	}
	if d.oneIn(n) {
		next["b"] = d.pick("0", "1", "2", "NULL")
	}
	if d.oneIn(n) {
		next["c"] = d.pick(ordinal(s.dataType("c"), d.IntN(3)), ordinal(s.dataType("c"), 2), "NULL")
	}
	return next
}
