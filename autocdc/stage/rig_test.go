package stage

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// rig is a stage, its state and its target, with the means to crash and restart them.
type rig struct {
	t          *testing.T
	options    Options
	quarantine *record.Name
	rebuilds   bool
	store      *state.Store
	target     *fakeTarget
	stage      *Stage
	log        strings.Builder
}

func newStore(t *testing.T) *state.Store {
	if probe, err := os.CreateTemp("/dev/shm", ""); err == nil { //nolint:usetesting // it is the folder that is being tried
		must(t, errors.Join(probe.Close(), os.Remove(probe.Name())))
		t.Setenv("TMPDIR", "/dev/shm") // thousands of commits need not each wait for a disk
	}
	store, err := state.Open(t.TempDir(), 64<<20)
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	return store
}

// newRig empties the store, since that is quicker than to open another.
func newRig(t *testing.T, store *state.Store, options Options) *rig {
	must(t, store.Clear())
	r := &rig{
		t: t, options: options, store: store, target: &fakeTarget{tables: map[record.Name]*fakeTable{}, crashAfter: -1},
	}
	must(t, r.restart())
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) route(name record.Name) (Options, bool) {
	options := r.options
	options.Into = name
	return options, true
}

func (r *rig) restart() error {
	if r.stage != nil {
		must(r.t, r.stage.Close())
	}
	_, committed, err := Survey(r.target.progress, r.target.Tables(), r.route)
	if err != nil {
		return err
	}
	r.stage, err = Open(r.t.Context(), Config{
		Flow: "f", Writer: r.target, Store: r.store, Logger: slog.New(slog.NewTextHandler(&r.log, nil)),
		Committed: committed, Options: r.route, Quarantine: r.quarantine, RebuildsEvents: r.rebuilds, Open: r.target.open,
	})
	return err
}

// commit commits transactions as one batch. Each one's position is its place, from first.
func (r *rig) commit(first int, transactions ...[]record.Change) error {
	for i, changes := range transactions {
		position := record.Position(first + i)
		for j := range changes {
			changes[j].Position = position
		}
		end := record.Checkpoint{Position: position, Stamp: record.Stamp(position)}
		if err := r.stage.Write(r.t.Context(), &record.Chunk{Changes: changes, End: &end}); err != nil {
			return err
		}
	}
	_, err := r.stage.Commit(r.t.Context())
	return err
}

// committed is how many transactions the flow's progress has.
func (r *rig) committed() int {
	if r.target.progress == nil {
		return 0
	}
	return int(r.target.progress.Checkpoint.Position)
}

// play commits the rest of the transactions in batches of up to most, with mishaps in between.
func (r *rig) play(random *rand.Rand, transactions [][]record.Change, most int, mishaps ...func()) {
	r.t.Helper()
	for done := r.committed(); done < len(transactions); done = r.committed() {
		err := r.commit(done+1, transactions[done:min(done+1+random.IntN(most), len(transactions))]...)
		if !errors.Is(err, errCrash) {
			must(r.t, err)
		}
		mishap := random.IntN(3 * len(mishaps))
		if mishap < len(mishaps) {
			mishaps[mishap]()
		}
		if err != nil || mishap < len(mishaps) {
			must(r.t, r.restart())
		}
	}
}

// versions returns a table's rows as sorted lines: the columns, and then the interval.
func (r *rig) versions(name record.Name) (lines []string) {
	t := r.target.tables[name]
	if t == nil {
		return nil
	}
	for _, v := range t.rows {
		var fields []string
		for i, column := range t.stored.Columns {
			fields = append(fields, column.Type.Format(v.Row.At(i)))
		}
		if sequence := t.stored.Sequence; sequence != nil {
			if sequence.Kind == record.TimestampTZ {
				sequence = &record.Type{Kind: record.BigInt}
			}
			fields = append(fields, fmt.Sprintf("[%s,%s)", sequence.Format(v.Start), sequence.Format(v.End)))
		}
		lines = append(lines, strings.Join(fields, " "))
	}
	slices.Sort(lines)
	return lines
}

func (r *rig) expect(name record.Name, want []string, context ...any) {
	r.t.Helper()
	slices.Sort(want)
	if got := r.versions(name); !slices.Equal(got, want) {
		r.t.Fatalf("%v\ngot:\n%s\nwant:\n%s", context, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func schemaOf(table string, columns ...string) *record.Schema {
	schema := &record.Schema{Name: record.Name{Namespace: "main", Table: table}}
	for _, column := range columns {
		name, kind, _ := strings.Cut(column, " ")
		typ := map[string]record.Kind{
			"": record.BigInt, "int": record.Int, "string": record.String, "double": record.Double, "json": record.JSON,
		}[kind]
		schema.Columns = append(schema.Columns, record.Column{Name: name, Type: record.Type{Kind: typ}})
	}
	return schema
}

// numbers makes a row in which a zero is NULL.
func numbers(values ...int) (row record.Row) {
	for _, v := range values {
		if v == 0 {
			row = row.Append(nil)
		} else {
			row = row.AppendInt(int64(v))
		}
	}
	return row
}

func fed(schema *record.Schema, op record.Op, row record.Row) record.Change {
	return record.Change{
		Schema: schema, Op: op, Row: row,
		Message: &record.Message{Place: record.Place{Within: "in.jsonl", Unit: "line", Number: 7}},
	}
}
