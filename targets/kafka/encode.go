package kafka

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format/envelope"
	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/record"
)

// unavailable is Debezium's placeholder for a value that the log left out.
const unavailable = `"__debezium_unavailable_value"`

// encoder turns changes into messages.
type encoder struct {
	Options
	schema *record.Schema
	topic  string
	values []record.Value

	// keySchema and envelopeSchema are Kafka Connect's for the table, if the options ask for them.
	keySchema, envelopeSchema []byte

	position record.Position

	// index is the message's place among those of its position.
	index int

	// inGap has the tables of which a copy replaces rows that were published.
	inGap map[record.Name]bool

	messages []*kgo.Record
}

// encode returns messages in a slice that is good until the next call.
func (e *encoder) encode(chunk *record.Chunk) ([]*kgo.Record, error) {
	clear(e.messages)
	e.messages = e.messages[:0]
	for _, gap := range chunk.Gaps {
		if e.inGap == nil {
			e.inGap = map[record.Name]bool{}
		}
		e.inGap[gap.Table] = gap.From != 0
	}
	for i := range chunk.Changes {
		c := &chunk.Changes[i]
		if e.Shuffle != nil {
			if err := e.Shuffle.Encode(c, e.addShuffled); err != nil {
				return nil, err
			}
			continue
		}
		if c.Op == record.Reject {
			e.reject(c.Message)
			continue
		}
		if c.Schema != e.schema {
			e.useTable(c.Schema)
		}
		if err := e.change(c); err != nil {
			return nil, err
		}
	}
	return e.messages, nil
}

func (e *encoder) useTable(table *record.Schema) {
	e.schema = table
	e.topic = e.Topic(table.Name)
	e.values = make([]record.Value, len(table.Columns))
	if e.Schemas {
		e.keySchema = keySchema(e.topic, table)
		e.envelopeSchema = envelopeSchema(e.topic, table)
	}
}

func (e *encoder) addShuffled(partition int32, value []byte) {
	e.messages = append(e.messages, &kgo.Record{Topic: e.Topic(record.Name{}), Partition: partition, Value: value})
}

func (e *encoder) reject(m *record.Message) {
	// Strings cannot fail.
	value, _ := json.Marshal(map[string]any{"place": m.Place.String(), "reason": m.Problem.Error(), "record": m.Bytes})
	e.messages = append(e.messages, &kgo.Record{Topic: e.Quarantine, Key: []byte(m.Place.String()), Value: value})
}

func (e *encoder) change(c *record.Change) error {
	switch c.Op {
	case record.Describe:
		return nil
	case record.BeginCopy, record.Truncate:
		return e.truncate(c)
	case record.Delete, record.Tombstone:
		e.remove(c, c.Row)
		return nil
	}
	op := "c"
	before := record.Row(nil)
	key := e.key(c.Row)
	switch {
	case c.Op == record.Copy:
		op = "r"
	case c.Op != record.Update:
	case c.Old != nil && !bytes.Equal(e.key(c.Old), key):
		if e.Debezium && len(c.Unchanged) > 0 {
			e.changeKey(c)
			return nil
		}
		e.remove(c, c.Old)
	default:
		op = "u"
		before = c.Old
	}
	if e.Debezium {
		e.add(key, e.envelope(c, op, before, c.Row))
	} else {
		e.add(key, e.appendRow(nil, c.Row, c))
	}
	return nil
}

// changeKey ties a delete to its create as Debezium does, by one sequence and by headers. A reader
// then takes the values that the create lacks from the row that the delete removes.
func (e *encoder) changeKey(c *record.Change) {
	oldKey, newKey := e.key(c.Old), e.key(c.Row)
	e.add(oldKey, e.envelope(c, "d", c.Old, nil), kgo.RecordHeader{Key: envelope.NewKeyHeader, Value: newKey})
	e.add(oldKey, nil)
	e.index--
	e.add(newKey, e.envelope(c, "c", nil, c.Row), kgo.RecordHeader{Key: envelope.OldKeyHeader, Value: oldKey})
}

func (e *encoder) truncate(c *record.Change) error {
	switch {
	case c.Op == record.BeginCopy && !e.inGap[c.Schema.Name] && c.Schema.Export == nil:
	case !e.Debezium:
		return fault.Errorf("all rows of %s are to be removed or replaced, which plain JSON has no message for",
			c.Schema.Name).
			Fix("set format: debezium-json on the target")
	case c.Op == record.BeginCopy:
		earlier := *c // The rows that follow have the copy's own position.
		earlier.Position--
		e.position = earlier.Position
		e.index = 1 << 30
		e.add(e.truncateKey(), e.envelope(&earlier, "t", nil, nil), broadcastHeader())
	default:
		e.add(e.truncateKey(), e.envelope(c, "t", nil, nil), broadcastHeader())
	}
	return nil
}

// truncateKey is one that no row has. A compacted topic takes no message without a key.
func (e *encoder) truncateKey() []byte {
	key := append(output.AppendString([]byte(`{"__truncated":`), e.schema.Name.String()), '}')
	return e.withSchema([]byte(truncateKeySchema), key)
}

// remove ends with a tombstone, so that compaction can drop the key.
func (e *encoder) remove(c *record.Change, row record.Row) {
	if e.Debezium {
		e.add(e.key(row), e.envelope(c, "d", row, nil))
	}
	e.add(e.key(row), nil)
}

func (e *encoder) add(key, value []byte, headers ...kgo.RecordHeader) {
	e.messages = append(e.messages, &kgo.Record{Topic: e.topic, Key: key, Value: value, Headers: headers})
}

func (e *encoder) key(row record.Row) []byte {
	if len(e.schema.Keys) == 0 {
		return nil
	}
	key := []byte{'{'}
	for _, at := range e.schema.Keys {
		column := e.schema.Columns[at]
		key = append(e.appendValue(append(output.AppendString(key, column.Name), ':'), column.Type, row.At(at)), ',')
	}
	return e.withSchema(e.keySchema, append(key[:len(key)-1], '}'))
}

// appendRow appends a row, which lacks the values that a change has left unchanged. Plain JSON leaves those out of
// an update, and nests a json column as it is. A record that came with placeholders goes on with them.
func (e *encoder) appendRow(to []byte, row record.Row, of *record.Change) []byte {
	if row == nil {
		return append(to, "null"...)
	}
	row.Split(e.values)
	to = append(slices.Grow(to, 2*len(row)+16*len(e.values)), '{')
	for i, column := range e.schema.Columns {
		left := slices.Contains(of.Unchanged, i)
		if left && !e.Debezium && of.Op == record.Update {
			continue
		}
		to = append(output.AppendString(to, column.Name), ':')
		switch {
		case left:
			to = e.appendPlaceholder(to, column.Type)
		case column.Type.Kind == record.JSON && e.values[i] != nil && !e.Debezium:
			to = append(to, e.values[i]...)
		default:
			to = e.appendValue(to, column.Type, e.values[i])
		}
		to = append(to, ',')
	}
	return append(bytes.TrimSuffix(to, []byte{','}), '}')
}

// envelope gives source.sequence the transaction's position and the change's place in it, which
// order a key's messages and are the same when one is sent again.
func (e *encoder) envelope(c *record.Change, op string, before, after record.Row) []byte {
	if c.Position != e.position {
		e.position = c.Position
		e.index = 0
	}
	e.index++
	at := c.Stamp
	if c.Message != nil {
		at = c.Message.Time
	}
	at = cmp.Or(at, record.StampOf(time.Now()))
	to := e.appendRow([]byte(`{"before":`), before, new(record.Change))
	to = e.appendRow(append(to, `,"after":`...), after, c)
	to = output.AppendString(append(to, `,"source":{"connector":"varve","name":`...), e.Server)
	to = output.AppendString(append(to, `,"schema":`...), e.schema.Name.Namespace)
	to = output.AppendString(append(to, `,"table":`...), e.schema.Name.Table)
	to = fmt.Appendf(to, `,"ts_ms":%d,"ts_us":%d,"snapshot":"%t","sequence":"[\"%d\",\"%d\"]"},"op":%q,"ts_ms":%d}`,
		at/1000, at, op == "r", c.Position, e.index, op, time.Now().UnixMilli())
	return e.withSchema(e.envelopeSchema, to)
}
