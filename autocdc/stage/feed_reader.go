package stage

import (
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/record"
)

// ordering is where a feed's events get their order from.
type ordering uint8

const (
	byColumns  ordering = iota + 1 // The order is that of sequence_by.
	byEnvelope                     // The order is a message's log position, or else arrival.
	byExport                       // The order is the sequence of the full export that a row is in.
)

// feedReader finds out, for the rows of one schema of a feed, what each does and when.
type feedReader struct {
	ordering           ordering
	sequence           record.Type
	terms              []term
	deletes, truncates *expr.Expr
	lateness           *distance
}

// declareAdvice ends the fix of an expression that the columns inferred so far do not fit.
const declareAdvice = "; if the first records lack a column or leave it null, " +
	"give its type under the source's `column_types`"

// term is one expression of sequence_by.
type term struct {
	text string
	typ  record.Type
	eval func(record.Row) (record.Value, error)
}

// resolveFeed finds the keys and the sequence, and compiles the expressions.
// Letter case does not matter in names, since a file's header may change it.
func (d *definition) resolveFeed(stored *targetSchema) (err error) {
	d.Stored = Columns{Only: d.spelled(d.Stored.Only), Except: d.spelled(d.Stored.Except)}
	d.Tracked = Columns{Only: d.spelled(d.Tracked.Only), Except: d.spelled(d.Tracked.Except)}
	if err := d.resolveKeys(stored); err != nil {
		return err
	}
	r := &feedReader{ordering: byEnvelope, sequence: d.sequence}
	switch {
	case d.source.Export != nil:
		r.ordering = byExport
		r.sequence = *d.source.Export
	case d.Feed.SequenceBy != nil:
		for _, text := range d.Feed.SequenceBy {
			t, err := d.compileTerm(text)
			if err != nil {
				return fmt.Errorf("sequence_by: %w", err)
			}
			r.terms = append(r.terms, t)
		}
		r.ordering = byColumns
		r.sequence = r.terms[0].typ
	case !d.Feed.Enveloped:
		return fault.Usage("nothing orders the events of %s", d.source.Name).
			Fix("give auto_cdc a sequence_by")
	}
	if r.deletes, err = d.compileCondition("apply_as_deletes", d.Feed.Deletes); err != nil {
		return err
	}
	if r.truncates, err = d.compileCondition("apply_as_truncates", d.Feed.Truncates); err != nil {
		return err
	}
	d.reader = r
	d.sequence = r.sequence
	r.lateness, err = newDistance(d.Feed.LateEvents, r.sequence)
	return err
}

func (d *definition) resolveKeys(stored *targetSchema) error {
	names := d.Feed.Keys
	switch {
	case names != nil:
	case len(d.keys) > 0:
		return nil
	case stored != nil:
		names = keyNames(stored.Table)
	default:
		return fault.Usage("the messages of %s do not say what its key is", d.source.Name).
			Fix("give auto_cdc the `keys`, or give them for this table under `tables`")
	}
	d.keys = nil
	for _, name := range names {
		at := d.find(name)
		if at < 0 {
			return fault.Usage("the key %q is not among the columns of %s, which are %s",
				name, d.source.Name, d.columnNames()).
				Fix("correct `keys`; or, if some records have that field, declare the source's `columns`")
		}
		d.keys = append(d.keys, at)
	}
	return nil
}

func (d *definition) compileTerm(text string) (term, error) {
	t := term{text: text}
	var reads []int
	if at := d.find(text); at >= 0 {
		// A column's name needs no quotes, whatever it holds.
		t.typ = d.source.Columns[at].Type
		reads = []int{at}
		t.eval = func(row record.Row) (record.Value, error) { return row.At(at), nil }
	} else {
		compiled, err := expr.FixedScales.Compile(text, d.source.Columns)
		if err != nil {
			return term{}, fmt.Errorf("%w"+declareAdvice, err)
		}
		if compiled.IsPath() {
			// As text, 10 would come before 9.
			return term{}, fault.Usage("%s is inside a document, so its type is not known", text).
				Fix("give it, as in CAST(%s AS bigint), or AS timestamptz, or AS string", text)
		}
		t.typ = compiled.Type()
		t.eval = compiled.Eval
		reads = compiled.Reads()
	}
	if familyOf(t.typ) == "" {
		return term{}, fault.Usage("%s is %s, and a sequence is an integer, a decimal, a date, a timestamp or a string",
			text, t.typ).
			Fix("use another column, or convert it, as in CAST(%s AS decimal(20,6))", text)
	}
	for _, at := range reads {
		// A document may hold much beside the sequence, so it stays tracked.
		if column := d.source.Columns[at]; column.Type.Kind != record.JSON && d.Tracked.Only == nil {
			d.Tracked.Except = append(d.Tracked.Except, column.Name)
		}
	}
	return t, nil
}

func (d *definition) compileCondition(option, text string) (*expr.Expr, error) {
	if text == "" {
		return nil, nil
	}
	condition, err := expr.CompilePredicate(text, d.source.Columns)
	if err != nil {
		return nil, fmt.Errorf("%s: %w"+declareAdvice, option, err)
	}
	return condition, nil
}

// find returns the place of a source column, or -1.
func (d *definition) find(name string) int { return FindColumn(d.source.Columns, name) }

// FindColumn returns the place of the column that a feed's option names, or -1. It prefers the exact name to one
// in another letter case.
func FindColumn(columns []record.Column, name string) int {
	if at := record.ColumnIndex(columns, name); at >= 0 {
		return at
	}
	return slices.IndexFunc(columns, func(c record.Column) bool { return strings.EqualFold(c.Name, name) })
}

// spelled returns a copy of names, with each spelled as the source does.
func (d *definition) spelled(names []string) []string {
	names = slices.Clone(names)
	for i, name := range names {
		if at := d.find(name); at >= 0 {
			names[i] = d.source.Columns[at].Name
		}
	}
	return names
}

func (d *definition) columnNames() string {
	return "(" + strings.Join(ident.OfColumns(d.source.Columns), ", ") + ")"
}

// familyOf names the types whose values can be ordered beside a type's. It is
// empty for a type that cannot be a sequence.
func familyOf(t record.Type) string {
	switch t.Kind {
	case record.Int, record.BigInt:
		return "integer"
	case record.Decimal:
		return fmt.Sprintf("decimal with %d places", t.Scale)
	case record.Date, record.Timestamp, record.TimestampTZ, record.TimestampNS, record.TimestampTZNS, record.String:
		return t.Kind.String()
	default:
		return ""
	}
}

// exportsOrder begins the description of the order of exports.
const exportsOrder = "full exports"

// describeOrder says how events are ordered. Orders that have one description can be compared.
func (r *feedReader) describeOrder() string {
	switch r.ordering {
	case byEnvelope:
		return "the order of the messages"
	case byExport:
		return exportsOrder + " (" + familyOf(r.sequence) + ")"
	}
	var families []string
	for _, t := range r.terms {
		families = append(families, familyOf(t.typ))
	}
	return "a sequence (" + strings.Join(families, ", ") + ")"
}

// operation returns what a change does, once the conditions have had their say.
func (r *feedReader) operation(change *record.Change) (record.Op, error) {
	if change.Op != record.Insert {
		return change.Op, nil
	}
	for _, c := range [...]struct {
		option    string
		condition *expr.Expr
		op        record.Op
	}{{"apply_as_truncates", r.truncates, record.Truncate}, {"apply_as_deletes", r.deletes, record.Delete}} {
		if c.condition == nil {
			continue
		}
		if holds, err := c.condition.Holds(change.Row); err != nil {
			return 0, fmt.Errorf("%s: %w", c.option, err)
		} else if holds {
			return c.op, nil
		}
	}
	return record.Insert, nil
}

// appendSequence appends the base of a row's order, and returns its first term.
func (r *feedReader) appendSequence(dst []byte, row record.Row) (base []byte, at record.Value, err error) {
	for i, t := range r.terms {
		value, err := t.eval(row)
		if err != nil {
			return nil, nil, fmt.Errorf("sequence_by: %w", err)
		}
		if value == nil {
			return nil, nil, fmt.Errorf("the sequence %s is null or missing", t.text)
		}
		dst = t.typ.AppendOrdered(dst, value)
		if i == 0 {
			at = value
		}
	}
	return dst, at, nil
}
