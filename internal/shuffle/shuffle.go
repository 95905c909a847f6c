// Package shuffle is the format of a repartition topic, through which the shares of a flow
// hand each other the rows that have one key.
//
// A message's value is a row of: the format's version, the share that wrote it, the operation, the schema in JSON,
// the row, the old row, and the row's time if it has one. That of a bad record has its place, its problem and its
// bytes after the operation. A Describe goes to every partition, and has a watermark, a schema and a report there.
// Only one of the three says anything.
package shuffle

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
)

const (
	version = 1

	// noWatermark is before any event.
	noWatermark = math.MinInt64 / 2
)

// Encoder sends each row to the partition for its values in some columns. Which that is must never change.
type Encoder struct {
	From share.Share
	By   []string // nil for all the columns

	schema *record.Schema
	text   []byte
	places []int
	key    record.Row

	// unroutable is the error for a row of the schema. A feed may yet bring the column that it lacks.
	unroutable error
}

// Encode calls send with the messages for a change.
func (e *Encoder) Encode(c *record.Change, send func(partition int32, value []byte)) error {
	message := func(op record.Op, fields ...record.Value) []byte {
		return append(record.Row{}.AppendInt(version).AppendInt(int64(e.From.Number)).AppendInt(int64(op)),
			record.NewRow(fields...)...)
	}
	broadcast := func(fields ...record.Value) {
		for to := range e.From.Of {
			send(int32(to), message(record.Describe, fields...))
		}
	}
	if c.Op == record.Describe && c.Schema == nil {
		broadcast(record.IntValue(int64(c.Message.Time)), nil, record.Value(c.Row))
		return nil
	}
	if c.Op == record.Reject {
		place, _ := json.Marshal(c.Message.Place) // strings and a number cannot fail
		send(int32(e.From.Number), message(c.Op, place, record.StringValue(c.Message.Problem.Error()), c.Message.Bytes))
		return nil
	}
	e.adopt(c.Schema)
	if c.Op == record.Describe {
		broadcast(record.IntValue(noWatermark), e.text)
		return nil
	}
	if e.unroutable != nil {
		return e.unroutable
	}
	var at record.Value
	if c.Message != nil {
		at = record.IntValue(int64(c.Message.Time))
	}
	op := c.Op
	old := c.Old
	to := e.partition(c.Row)
	if old != nil && e.partition(old) != to {
		send(e.partition(old), message(record.Delete, e.text, record.Value(old), nil, at))
		op = record.Insert
		old = nil
	}
	send(to, message(op, e.text, record.Value(c.Row), record.Value(old), at))
	return nil
}

func (e *Encoder) adopt(schema *record.Schema) {
	if schema == e.schema {
		return
	}
	e.places = e.places[:0]
	e.unroutable = nil
	for _, name := range e.By {
		at := record.ColumnIndex(schema.Columns, name)
		if at < 0 {
			at = slices.IndexFunc(schema.Columns, func(c record.Column) bool { return strings.EqualFold(c.Name, name) })
		}
		if at < 0 {
			e.unroutable = fault.Errorf("the rows have no column %q, by which they are divided", name).
				Fix("correct the name, or declare the column")
		}
		e.places = append(e.places, at)
	}
	e.schema = schema
	sent := record.Schema{Name: schema.Name, Columns: schema.Columns, Keys: schema.Keys, Origin: schema.Origin}
	e.text, _ = json.Marshal(sent) // Numbers and strings cannot fail.
}

// partition passes over NULLs, so that a new column moves no row.
func (e *Encoder) partition(row record.Row) int32 {
	e.key = e.key[:0]
	for _, at := range e.places {
		e.key = append(e.key, row.At(at)...)
	}
	for v := record.Value(nil); e.By == nil && len(row) > 0; e.key = append(e.key, v...) {
		v, row = row.Next()
	}
	return int32(PartitionOf(e.key, e.From.Of))
}

// PartitionOf returns the partition of the rows whose values, one after another, are some bytes.
func PartitionOf(values []byte, partitions int) int {
	return int(xxh3.Hash(values) % uint64(partitions))
}

// Decoder reads one partition of a topic.
type Decoder struct {
	// Origins name the shares that write to it. A watermark takes each for a partition.
	Origins []string

	readable bool
	text     []byte
	schema   *record.Schema
	schemas  map[string]*record.Schema
}

// NewDecoder returns a decoder. Where rows may be set aside, it gives each its JSON to be kept.
func NewDecoder(topic string, to share.Share, setsAside bool) *Decoder {
	d := &Decoder{readable: setsAside, schemas: map[string]*record.Schema{}}
	for from := range to.Of {
		d.Origins = append(d.Origins, fmt.Sprintf("topic %s, partition %d (from partition %d)", topic, to.Number, from))
	}
	return d
}

// Decode returns the change in a message, whose memory it shares.
func (d *Decoder) Decode(value []byte, place record.Place) (_ record.Change, err error) {
	defer func() {
		if recover() != nil || err != nil { // a row's lengths are not checked as it is read
			err = fault.Errorf("%s: the message is not one that this Varve wrote", place).
				Fix("let nothing else write to the topic, and run one version of Varve")
		}
	}()
	var v [7]record.Value
	record.Row(value).Split(v[:])
	if v[0].Int() != version {
		return record.Change{}, errors.ErrUnsupported
	}
	place.Within = d.Origins[v[1].Int()]
	c := record.Change{Op: record.Op(v[2].Int()), Message: &record.Message{Place: place}}
	switch c.Op {
	case record.Describe:
		c.Message.Time = record.Stamp(v[3].Int())
		c.Row = record.Row(v[5])
		if v[4] != nil {
			c.Schema, err = d.parseSchema(v[4])
		}
		return c, err
	case record.Reject:
		c.Message.Problem = errors.New(string(v[4]))
		c.Message.Bytes = v[5]
		return c, json.Unmarshal(v[3], &c.Message.Place)
	}
	if c.Schema, err = d.parseSchema(v[3]); err != nil {
		return c, err
	}
	c.Row = record.Row(v[4])
	c.Old = record.Row(v[5])
	if v[6] != nil {
		c.Message.Time = record.Stamp(v[6].Int())
	}
	if d.readable {
		c.Message.Bytes = asJSON(c.Schema, c.Row)
	}
	return c, nil
}

// parseSchema returns the same schema for the same text.
func (d *Decoder) parseSchema(text []byte) (*record.Schema, error) {
	if bytes.Equal(text, d.text) {
		return d.schema, nil
	}
	schema := d.schemas[string(text)]
	if schema == nil {
		if err := json.Unmarshal(text, &schema); err != nil {
			return nil, err
		}
		d.schemas[string(text)] = schema
	}
	d.text = bytes.Clone(text)
	d.schema = schema
	return schema, nil
}

// IsAdded reports whether a column is there only to take the rows through a topic.
func IsAdded(column string) bool { return column == spec.RowID || column == share.RouteColumn }

// asJSON leaves out the added columns, which have values of the row in a form that no mask would find.
func asJSON(schema *record.Schema, row record.Row) []byte {
	var columns []record.Column
	var values []record.Value
	for _, column := range schema.Columns {
		var v record.Value
		v, row = row.Next()
		if !IsAdded(column.Name) {
			columns = append(columns, column)
			values = append(values, v)
		}
	}
	return output.AppendObject(nil, columns, values)
}
