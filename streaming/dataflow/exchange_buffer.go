package dataflow

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math"

	"github.com/zeebo/xxh3"

	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/keyed"
)

// The first byte of each kind of entry that a sortBuffer has in a reader's table.
const (
	waitingEntry = 'W' // + a time + a count: the digest of a change's schema, and the change
	schemaEntry  = 'c' // + a digest: a schema
)

// bufferPage is how many of a buffer's entries are read at a time.
const bufferPage = max(256/threshold.Divisor, 2)

// sortBuffer keeps the changes of an ordered exchange by their times, until they are due.
type sortBuffer struct {
	input  int
	table  *keyed.Table
	spills *spiller
	codec  chunkCodec

	// senders has the progress of each that has been heard, by its name. Expected is how many there are.
	senders  map[string]progress
	expected int

	// ordered is false for an exchange that only has rows left from when it was.
	ordered bool

	// exhausted says that all which was sent has been read, and that no sender is running.
	exhausted bool

	partitions []record.Partition // These are those of the last chunk.

	// page has the first entries, unless it is empty. The table has none below from, and none at all if that is nil.
	page []keyed.Entry
	from []byte

	digests map[*record.Schema]uint64
	schemas map[uint64]*record.Schema
}

// openBuffer gives the reader of an exchange its buffer, if it needs one.
func (r *reader) openBuffer(saved *savedStream) {
	b := &sortBuffer{
		input: r.input, table: r.rows, spills: &r.spills, from: []byte{waitingEntry},
		senders: map[string]progress{}, expected: r.run.Share.Of, ordered: r.run.Inputs[r.input].Exchange.Ordered,
		digests: map[*record.Schema]uint64{}, schemas: map[uint64]*record.Schema{},
	}
	if b.table == nil {
		b.table = keyed.Open(r.run.journal, saved.readerPrefix(), r.spills.limit)
	}
	maps.Copy(b.senders, saved.Reader.Senders)
	if _, hasRows := b.oldest(); b.ordered || hasRows || b.table.Err() != nil {
		r.buffer = b
	}
}

// isAwaited reports whether rows have to wait for the buffer's senders.
func (b *sortBuffer) isAwaited() bool { return b.ordered && !b.exhausted }

// received returns the progress of all the senders together.
func (b *sortBuffer) received() progress {
	all := progress{Before: math.MaxInt64}
	for _, sender := range b.senders {
		all.Latest = max(all.Latest, sender.Latest)
		all.Before = min(all.Before, sender.Before)
	}
	if len(b.senders) < b.expected {
		all.Before = 0
	}
	return all
}

// add keeps a chunk's rows, and leaves it its bad records and its announcements of columns.
func (b *sortBuffer) add(ctx context.Context, chunk *record.Chunk) error {
	b.partitions = chunk.Partitions
	passed := chunk.Changes[:0]
	for _, c := range chunk.Changes {
		if c.Op == record.Reject || c.Op == record.Describe && c.Schema != nil {
			passed = append(passed, c)
		} else {
			b.addChange(c)
		}
	}
	chunk.Changes = passed
	return b.spills.fit(ctx, b.table)
}

// addChange takes a row, a watermark or a report. Each waits at its sender's latest time, and so keeps its place
// among that sender's.
func (b *sortBuffer) addChange(c record.Change) {
	name := c.Message.Place.Within
	sender := b.senders[name]
	told, isReport := reportIn(&c)
	if c.Op != record.Describe {
		told.Latest = c.Message.Time
	}
	sender.Latest = max(sender.Latest, told.Latest)
	sender.Before = max(sender.Before, told.Before)
	b.senders[name] = sender
	if isReport && told.lateFrom == 0 {
		return
	}
	key := keyed.AppendTime(keyed.AppendTime([]byte{waitingEntry}, int64(sender.Latest)), b.table.Next())
	value := binary.BigEndian.AppendUint64(nil, b.digestOf(c.Schema))
	c.Schema = nil
	b.table.Add(key, append(value, b.codec.encode(&record.Chunk{Changes: []record.Change{c}})...))
	b.page = nil
	if b.from == nil || bytes.Compare(key, b.from) < 0 {
		b.from = key
	}
}

// digestOf keeps a schema in the table, and returns what stands for it. Zero stands for nil.
func (b *sortBuffer) digestOf(schema *record.Schema) uint64 {
	if schema != nil && b.digests[schema] == 0 {
		text := b.codec.text(schema)
		b.digests[schema] = cmp.Or(xxh3.Hash(text), 1)
		b.table.Put(schemaKey(b.digests[schema]), text)
	}
	return b.digests[schema]
}

func schemaKey(digest uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte{schemaEntry}, digest)
}

func (b *sortBuffer) schemaOf(digest uint64) (_ *record.Schema, err error) {
	if digest != 0 && b.schemas[digest] == nil {
		b.schemas[digest], err = b.codec.schema(b.table.Get(schemaKey(digest)))
	}
	return b.schemas[digest], err
}

// oldest returns the time of the first change, if there is one.
func (b *sortBuffer) oldest() (at record.Stamp, found bool) {
	if len(b.page) == 0 && b.from != nil {
		b.page = b.table.Entries(b.from, []byte{waitingEntry + 1}, bufferPage)
		b.table.Rest()
	}
	if len(b.page) == 0 {
		b.from = nil
		return 0, false
	}
	return timeOfEntry(b.page[0]), true
}

func timeOfEntry(e keyed.Entry) record.Stamp { return record.Stamp(keyed.ParseTime(e.Key[1:])) }

// take removes some of the oldest changes, all of which have the time that oldest has returned.
func (b *sortBuffer) take(ctx context.Context, at record.Stamp) (changes []record.Change, _ error) {
	for ; len(b.page) > 0 && timeOfEntry(b.page[0]) == at; b.page = b.page[1:] {
		e := b.page[0]
		chunk, err := b.codec.decode(e.Value[8:])
		if err == nil {
			chunk.Changes[0].Schema, err = b.schemaOf(binary.BigEndian.Uint64(e.Value))
		}
		if err != nil {
			return nil, fmt.Errorf("reading the rows that wait for other partitions: %w", cmp.Or(b.table.Err(), err))
		}
		changes = append(changes, chunk.Changes[0])
		b.table.Delete(e.Key)
		b.from = e.Key
	}
	return changes, b.spills.fit(ctx, b.table)
}
