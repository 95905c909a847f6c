// Package op holds the operators of the streaming engine. An operator sees one row at a
// time, and knows nothing of batches, triggers or checkpoints: so they cannot change its result.
//
// It is exported only for the rest of Varve, and any release may change it.
package op

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/keyed"
)

// MinWatermark is the watermark before any event.
const MinWatermark int64 = math.MinInt64 / 2

// Item is a row that joins a stream, or in an updating stream leaves it. A change of a row
// is its retraction and then the new row.
type Item struct {
	Row     record.Row
	ID      []byte // identifies the row in an updating stream, and sorts as its key
	Time    int64  // event time, in microseconds
	Mark    int64  // the stream's watermark when the item comes
	Message *record.Message
	Retract bool
	Tense   Tense
}

// Tense says whether an item changes a stream as it is now, or only as it was.
//
// A message of an envelope feed may come after a later one of its key. It changes no current row, so
// steps with state never see it. It passes through the others, for Auto CDC to put in its place.
type Tense uint8

// The tenses.
const (
	Present  Tense = iota
	Past           // its message has been overtaken
	Restated       // its message has been through before, and now has another one in front of it
)

// Shape is the columns of a stream. It is never modified.
type Shape struct {
	// Columns has an empty name for one that the stream no longer has.
	Columns []record.Column `json:"columns"`

	// Keys, unless nil, are the columns that identify a row.
	Keys []string `json:"keys,omitempty"`

	// NotNull says that no key is ever NULL.
	NotNull bool `json:"not_null,omitempty"`

	// Partial says that the columns of a joined stream or table are not known yet.
	Partial bool `json:"-"`

	// Scales are those of the expressions over these columns.
	Scales expr.Scales `json:"-"`
}

// Traits are what is known of a stream before it has columns.
type Traits struct {
	Updating bool  // rows may be retracted. None is late, and no state expires.
	Timed    bool  // items have event times
	Delay    int64 // of the watermark
}

// Operator turns items into items. It is used by one goroutine at a time.
type Operator interface {
	// Bind compiles the operator for its inputs, and returns its own shape. It is called
	// again when an input gains a column. One of a join's inputs may be nil so far.
	Bind(inputs []*Shape) (*Shape, error)

	// Process takes an item of an input, which it neither changes nor refers to later. An error is the item's fault,
	// and has changed nothing.
	Process(c *Context, input int, it *Item) error
}

// Keyed is an operator with state. It has an instance for each shard.
type Keyed interface {
	Operator

	// Key appends an item's key. All items of a key go to one shard, which finds it in Context.Key.
	Key(to []byte, input int, it *Item) ([]byte, error)

	// Fire is called with a timer's key in Context.Key.
	Fire(c *Context, clock Clock, at int64) error

	// Flush emits some of what was held back for the end of a batch, and reports whether there is more.
	Flush(c *Context) (more bool, err error)

	// Kept describes the types of what the state holds. State is of no use under another description.
	Kept() string
}

// What a keyed operator may also be.
type (
	// Buffering is one whose memory grows until it is flushed.
	Buffering interface {
		// Crowded asks for one step of a flush before its time.
		Crowded(c *Context) bool
	}

	// Expecting is one that can tell which entry an item will look up.
	Expecting interface {
		// Expected returns that key of the state, valid until the operator's next call.
		Expected(key []byte, it *Item) []byte
	}

	// Beginning is one that has something to do before its first item.
	Beginning interface {
		// Begin is called after each Bind, on the shard of the empty key.
		Begin(c *Context)
	}

	// Seeding is one whose state does not start empty.
	Seeding interface {
		// Seed is called once in the life of the state. It gets the context of a key from at.
		Seed(at func(key []byte) *Context) error
	}
)

// NoTimers is embedded by a keyed operator that sets no timer.
type NoTimers struct{}

// NoFlush is embedded by a keyed operator that holds nothing back.
type NoFlush struct{}

// Fire implements Keyed.
func (NoTimers) Fire(*Context, Clock, int64) error { return nil }

// Flush implements Keyed.
func (NoFlush) Flush(*Context) (bool, error) { return false, nil }

// Clock is what a timer goes by.
type Clock int

// The clocks.
const (
	EventTime Clock = iota // fires when the watermark reaches it
	WallTime
)

// Context is an operator's surroundings.
type Context struct {
	Out []Item

	// Late says that the item in hand came too far behind the watermark.
	Late bool

	// Failed counts the rows that did not meet an expectation.
	Failed int64

	// The rest are for keyed operators.
	Key     []byte
	State   *keyed.Table
	Timers  [2]*keyed.Timers // by clock
	Mark    int64            // the least watermark of the inputs
	Now     int64
	Budget  int    // the bytes of memory that the shard's state may take
	Closing bool   // this flush ends an epoch
	Scrub   *Scrub // nil unless something is forgotten

	// Hold, unless it is keyed.Never, keeps the output's watermark at or below it, and a run from ending.
	Hold int64

	arena format.Arena
}

// Keep returns a copy that lasts.
func (c *Context) Keep(data []byte) []byte { return c.arena.Copy(data) }

// Emit hands on an item, whose memory must last.
func (c *Context) Emit(it Item) { c.Out = append(c.Out, it) }

// EmitNew hands on a copy of a row that the operator made.
func (c *Context) EmitNew(row record.Row, id []byte, time int64, retract bool) {
	if id != nil {
		id = c.Keep(id)
	}
	c.Emit(Item{Row: c.Keep(row), ID: id, Time: time, Retract: retract, Mark: c.Hold})
}

// EmitChange replaces a row, either of which may be nil, unless they are the same.
func (c *Context) EmitChange(before, after record.Row, id []byte, time int64) {
	if record.Value(before).Equal(record.Value(after)) {
		return
	}
	if before != nil {
		c.EmitNew(before, id, time, true)
	}
	if after != nil {
		c.EmitNew(after, id, time, false)
	}
}

// Compile reads text as a column's exact name, or else as an expression.
func Compile(text string, in *Shape) (*expr.Expr, error) {
	if record.ColumnIndex(in.Columns, text) >= 0 {
		text = `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
	}
	return in.Scales.Compile(text, in.Columns)
}

// Keyer computes a key.
type Keyer []*expr.Expr

// NewKeyer compiles the texts of a key. An error names the option that has them.
func NewKeyer(option string, texts []string, in *Shape) (k Keyer, err error) {
	for _, text := range texts {
		e, err := Compile(text, in)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", option, err)
		}
		k = append(k, e)
	}
	return k, nil
}

// Append appends bytes that sort as the key does, and that begin no other key's.
func (k Keyer) Append(to []byte, row record.Row) (key []byte, hasNull bool, err error) {
	for _, e := range k {
		v, err := e.Eval(row)
		if err != nil {
			return to, false, err
		}
		to = AppendKey(to, e.Type(), v)
		hasNull = hasNull || v == nil
	}
	return to, hasNull, nil
}

// AppendKey is Type.AppendOrdered with -0 equal to 0, as it is in SQL.
func AppendKey(to []byte, t record.Type, v record.Value) []byte {
	return t.AppendOrdered(to, withUnsignedZero(t, v))
}

func withUnsignedZero(t record.Type, v record.Value) record.Value {
	if v != nil && isFloat(t) && v.Float() == 0 {
		return record.FloatValue(0)
	}
	return v
}

// Kept describes the types of the key, for [Keyed.Kept].
func (k Keyer) Kept() string {
	names := make([]string, len(k))
	for i, e := range k {
		names[i] = Family(e.Type())
		if e.IsValueless() {
			names[i] = onlyNulls
		}
	}
	return "(" + strings.Join(names, ", ") + ")"
}

// onlyNulls stands for the type of values that have all been NULL, which has one encoding in every type.
const onlyNulls = "null"

// CanKeep reports whether a state that Kept described in one way can go on where it now describes it in another.
func CanKeep(was, is string) bool {
	pattern := strings.ReplaceAll(regexp.QuoteMeta(was), onlyNulls, ".+")
	return was == is || regexp.MustCompile("^"+pattern+"$").MatchString(is)
}

// Family names the types that have one encoding.
func Family(t record.Type) string {
	switch t.Kind {
	case record.Int:
		t.Kind = record.BigInt
	case record.Float:
		t.Kind = record.Double
	case record.Timestamp:
		t.Kind = record.TimestampTZ
	case record.TimestampNS:
		t.Kind = record.TimestampTZNS
	case record.Decimal:
		t.Precision = record.MaxPrecision
	}
	return t.String()
}

// Wider returns that of two types of one Family which holds the values of both.
func Wider(a, b record.Type) record.Type {
	if a.Kind > b.Kind || a.Precision > b.Precision {
		return a
	}
	return b
}

func isFloat(t record.Type) bool { return t.Kind == record.Float || t.Kind == record.Double }

// Padded appends a row as exactly so many fields.
func Padded(to, row record.Row, fields int) record.Row {
	for range fields {
		var v record.Value
		v, row = row.Next()
		to = to.Append(v)
	}
	return to
}

// AddColumn appends a column whose name must be new.
func AddColumn(columns []record.Column, c record.Column) ([]record.Column, error) {
	if c.Name != "" && slices.ContainsFunc(columns, func(other record.Column) bool {
		return strings.EqualFold(other.Name, c.Name)
	}) {
		return nil, fault.Errorf("two columns would be called %q", c.Name).
			Fix("give one another name, with AS")
	}
	return append(columns, c), nil
}

// addPrefixed appends another table's column, with a prefix if its name is taken.
func addPrefixed(columns []record.Column, c record.Column, prefix string) ([]record.Column, error) {
	if added, err := AddColumn(columns, c); err == nil {
		return added, nil
	}
	c.Name = prefix + c.Name
	return AddColumn(columns, c)
}

// floor rounds down to a multiple, before 1970 too.
func floor(n, unit int64) int64 { return n - (n%unit+unit)%unit }

// Tagged returns the state's key that is a letter and then some parts, in a buffer's memory.
// The letters T and U are taken by the timers.
func Tagged(buffer []byte, letter byte, parts ...[]byte) []byte {
	buffer = append(buffer[:0], letter)
	for _, part := range parts {
		buffer = append(buffer, part...)
	}
	return buffer
}
