// Package format turns the records of a feed into changes. It is shared by files
// and Kafka, and knows neither.
//
// A [Decoder] reads one message at a time; [NewJSON] is the one for plain JSON. A
// decoder for another format is made of three parts:
//
//   - [Object] and [Elements] check JSON and split it into [Field]s and [Datum]s,
//     without copying. A format with types of its own makes them with [Typed].
//   - A [Table] holds one table's columns, declared or inferred, and makes rows of
//     fields. Its schema's Origin restores it after a restart.
//   - [Convert] reads one datum as one type, for what is not part of a row.
//
// A column's type is chosen once, from the sample and the first record that gives
// it a value, and is one that holds those values without loss. A later value that
// it cannot hold makes a bad record: nothing is rounded.
package format

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// The limits on one record.
const (
	MaxRecord  = 16 << 20 // bytes
	MaxDepth   = 64       // levels of objects and arrays
	MaxColumns = 2000     // of one table
)

// ErrTooLarge is the problem of a record of more than MaxRecord bytes.
var ErrTooLarge = Problem("split it, or leave its largest field out",
	"the record is larger than the limit of %d MiB", MaxRecord>>20)

// Input is one message. The changes made of it keep Value, so it must not be reused.
type Input struct {
	Key, Value []byte // Key is nil in a file, and Value is nil in a tombstone
	Place      record.Place
}

// Decoder reads the messages of one feed, on one goroutine.
type Decoder interface {
	// Sample shows the decoder a message that it will be given later, so that new
	// columns get types which fit it too. It passes over one that it cannot read.
	Sample(ctx context.Context, in Input)

	// Decode appends a message's changes, which may be none, without their positions.
	// A message that cannot be read gives one Reject. An error is no fault of the
	// message, such as a schema registry that does not answer.
	Decode(ctx context.Context, changes []record.Change, in Input) ([]record.Change, error)
}

// Options say how records are read. The zero value infers everything.
type Options struct {
	// Columns, unless nil, are all the columns. Other fields are left out, with a warning.
	Columns []Column

	// Types fixes the types of some columns where the rest are inferred.
	Types []Column

	Spelling
	Uses

	// Placeholder is Debezium's unavailable.value.placeholder, where that is not its default.
	Placeholder string

	// NamespaceFrom, unless nil, lists the fields of Debezium's source that make up a table's namespace.
	NamespaceFrom []string

	// Origins are those of the tables that the flow has committed.
	Origins map[record.Name]string

	// Logger may be nil.
	Logger *slog.Logger
}

// Spelling settles what text leaves open.
type Spelling struct {
	DateOrder   string // "dmy" or "mdy"; empty where the data must show it
	DecimalMark byte   // '.' or ','; zero where the data must show it
	EpochUnit   string // "s", "ms", "us" or "ns": how a number is read as a timestamp

	// TruncateNanos drops what is finer than a microsecond, where that would otherwise be refused.
	TruncateNanos bool
}

// Uses are the columns that a flow's options speak of.
type Uses struct {
	// Named give their spelling to a new column whose field differs only in case or spacing.
	Named []string

	// Needed are strings for as long as they have had only nulls. Any other column waits
	// for its first value, and so never changes its type.
	Needed []string

	// Keys stay strings where they begin as such, since a history cannot take another key.
	Keys []string

	// Sequences take the type of most of their values. Falling back on strings for
	// the sake of one stray value would put 10 before 9.
	Sequences []string

	// Widens lets an inferred column take a wider type for a value that it cannot hold, unless it is among Fixed.
	// All that reads the feed must then be able to convert what it has kept.
	Widens bool
	Fixed  []string

	// KeepsPlaceholders leaves Debezium's placeholder in a plain record, as a value like any other.
	// A flow that publishes records as they are needs that.
	KeepsPlaceholders bool
}

// Reject returns the change that stands for a message that cannot be read.
func Reject(in Input, problem error) record.Change {
	return record.Change{Op: record.Reject, Message: &record.Message{Place: in.Place, Bytes: in.Value, Problem: problem}}
}

// Problem returns an error that gives a cause, formatted as by fmt.Sprintf, and its fix.
func Problem(fix, cause string, args ...any) error {
	return fault.Errorf("%s", fmt.Sprintf(cause, args...)).Fix("%s", fix)
}

// Quote shows the beginning of a value in a message.
func Quote(text []byte) string {
	const longest = 60
	if len(text) > longest {
		return strconv.Quote(strings.ToValidUTF8(string(text[:longest]), "")) + "…"
	}
	return strconv.Quote(string(text))
}

const (
	arenaBlock = 64 << 10

	// largestShared is the most bytes that a value or a message may have to share a block. A block lasts
	// for as long as any part of it is in use, and with it all that its messages refer to.
	largestShared = arenaBlock / 4
)

// Arena hands out memory that is never reused, in few allocations.
type Arena struct {
	bytes    []byte
	messages []record.Message
}

// Copy returns a copy that is not nil.
func (a *Arena) Copy(data []byte) []byte {
	if len(data) == 0 || len(data) > largestShared {
		return append([]byte{}, data...)
	}
	if len(data) > len(a.bytes) {
		a.bytes = make([]byte, arenaBlock)
	}
	n := copy(a.bytes, data)
	kept := a.bytes[:n:n]
	a.bytes = a.bytes[n:]
	return kept
}

// Message returns a new message for an input.
func (a *Arena) Message(in Input) *record.Message {
	if len(in.Value) > largestShared {
		return &record.Message{Place: in.Place, Bytes: in.Value}
	}
	if len(a.messages) == 0 {
		a.messages = make([]record.Message, 64)
	}
	m := &a.messages[0]
	a.messages = a.messages[1:]
	m.Place = in.Place
	m.Bytes = in.Value
	return m
}
