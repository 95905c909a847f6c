package dataflow

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/keyed"
)

// readAheadBytes is the size after which a delivery reads no further chunk in one go.
const readAheadBytes = 64 << 10 / threshold.Divisor

// delivery is one consumer's reading of an outbox.
type delivery struct {
	*Outbox
	has   Committed
	codec chunkCodec

	from  []byte        // This is the next key.
	ahead []keyed.Entry // These are the first chunks from there on, or none.

	// read are the chunks since the last commit. The first whole of them end at end, unless that is nil.
	read  []readChunk
	whole int
	end   *record.Checkpoint
	bytes int64
}

type readChunk struct {
	key  []byte
	size int
}

// Run implements Source.
func (d *delivery) Run(ctx context.Context, emit func(record.Chunk) error) error {
	if err := d.await(ctx, func() bool { return d.started }); err != nil {
		return err
	}
	if err := d.checkTarget(); err != nil {
		return err
	}
	d.from = d.key(0)
	d.ahead = nil
	for first := true; ; first = false {
		var through uint64
		var last bool
		d.update(func() {
			through = d.released
			last = d.closed
			d.dueAt = time.Time{}
			d.busySince = time.Now()
		})
		if first {
			if err := d.skip(through); err != nil {
				return err
			}
		}
		if err := d.deliver(ctx, through, emit); err != nil {
			return err
		}
		d.update(func() {
			d.delivered = through
			d.busySince = time.Time{}
			if d.released == through {
				d.backlog = 0 // It may have been an estimate.
			}
		})
		d.run.progressed()
		if last {
			return nil
		}
		if err := d.awaitDue(ctx); err != nil {
			return err
		}
	}
}

func (d *delivery) checkTarget() error {
	behind, err := d.isBehind(d.has)
	if !behind {
		return err
	}
	remedy := "run once with --full-refresh"
	if d.output.CanResync {
		remedy = "if it was restored from a backup, run `varve resync`, which keeps its history and records a gap"
	}
	return fault.Errorf("the target of %s %w", d.output.title(), ErrTargetBehind).
		Fix("point it at the right place; or %s", remedy)
}

// awaitDue returns once there is something to deliver that need wait no longer, or the graph has ended.
func (d *delivery) awaitDue(ctx context.Context) error {
	for {
		d.mu.Lock()
		dueAt, changed := d.dueAt, d.changed
		now := d.closed || dueAt.IsZero() && d.released > d.delivered // Epochs with no chunks only have to be noted.
		d.mu.Unlock()
		if now || !dueAt.IsZero() && !time.Now().Before(dueAt) {
			return nil
		}
		var due <-chan time.Time
		if !dueAt.IsZero() {
			due = time.After(time.Until(dueAt))
		}
		select {
		case <-changed:
		case <-due:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// next returns the next chunk of the epochs up to one, or nil.
func (d *delivery) next(through uint64) (*record.Chunk, error) {
	if len(d.ahead) == 0 {
		if err := d.readAhead(through); err != nil || len(d.ahead) == 0 {
			return nil, err
		}
	}
	stored := d.ahead[0]
	d.ahead[0] = keyed.Entry{}
	d.ahead = d.ahead[1:]
	d.read = append(d.read, readChunk{key: stored.Key, size: len(stored.Value)})
	d.bytes += int64(len(stored.Value))
	d.from = append(slices.Clip(stored.Key), 0)
	chunk, err := d.codec.decode(stored.Value)
	if err == nil && d.masker != nil && bytes.Compare(stored.Key, d.key(d.unmasked+1)) < 0 {
		err = d.masker.Mask(chunk.Changes)
	}
	if err != nil {
		return nil, err
	}
	return chunk, nil
}

// readAhead reads several small chunks with one seek. An output that is dated has a chunk for each time.
func (d *delivery) readAhead(through uint64) error {
	size := 0
	return d.run.journal.Scan(d.from, d.key(through+1), func(key, value []byte) bool {
		d.ahead = append(d.ahead, keyed.Entry{Key: bytes.Clone(key), Value: bytes.Clone(value)})
		size += len(value)
		return size < readAheadBytes
	})
}

// skip drops what the consumer has committed already, as it may have just before a crash.
func (d *delivery) skip(through uint64) error {
	if d.has.Checkpoint == nil {
		return nil
	}
	lacking := false
	filled := map[record.Name]string{}
	for {
		chunk, err := d.next(through)
		if chunk != nil {
			lacking = lacking || d.lacksDefaults(chunk, filled)
		}
		if chunk == nil || chunk.End != nil && (lacking || before(*d.has.Checkpoint, *chunk.End)) {
			if len(d.read) > 0 {
				d.from = d.read[0].key
			}
			d.read = nil
			d.ahead = nil
			d.bytes = 0
			return err
		}
		lacking = lacking || slices.ContainsFunc(chunk.Changes, d.lacksCopy)
		if chunk.End == nil {
			continue
		}
		d.endAt(chunk.End)
		if err := d.forget(); err != nil {
			return err
		}
	}
}

// lacksCopy reports whether a change begins a copy that the consumer has not committed. Its checkpoint cannot
// say, since the copies of one snapshot all end at the same one. So the table's own has the last word.
func (d *delivery) lacksCopy(c record.Change) bool {
	if !c.Op.BeginsCopy() || d.has.Tables == nil || c.Stamp < d.has.Checkpoint.Stamp {
		return false
	}
	// A table's first copy is committed one microsecond before its own stamp.
	return d.has.Tables[c.Schema.Name].Checkpoint.Stamp < c.Stamp-1
}

// lacksDefaults reports whether a chunk ends changes that brought a column with a default, which the consumer has not
// committed. Those may end at the very checkpoint that it has, so a table's origin has the last word. Filled keeps the
// latest origin of each such table from one chunk to the next.
func (d *delivery) lacksDefaults(chunk *record.Chunk, filled map[record.Name]string) bool {
	for _, c := range chunk.Changes {
		if c.Schema != nil && (c.Op == record.Describe && c.Row != nil || filled[c.Schema.Name] != "") {
			filled[c.Schema.Name] = c.Schema.Origin
		}
	}
	if chunk.End == nil {
		return false
	}
	defer clear(filled)
	for table, origin := range filled {
		if !before(*chunk.End, *d.has.Checkpoint) && d.has.Tables[table].Origin != origin {
			return true
		}
	}
	return false
}

// endAt notes that all the chunks which have been read end at a checkpoint.
func (d *delivery) endAt(end *record.Checkpoint) {
	d.end = end
	d.whole = len(d.read)
}

// deliver hands on the epochs up to one, in as few commits as their copies and their size allow.
func (d *delivery) deliver(ctx context.Context, through uint64, emit func(record.Chunk) error) error {
	for {
		chunk, err := d.next(through)
		if err != nil {
			return err
		}
		if chunk == nil {
			return d.commit(ctx, emit)
		}
		commits := chunk.Barrier
		if chunk.End != nil {
			d.endAt(chunk.End)
			commits = commits || d.bytes >= d.run.epochLimit()
		}
		if len(chunk.Changes)+len(chunk.Gaps) > 0 {
			if err := emit(record.Chunk{Changes: chunk.Changes, Gaps: chunk.Gaps}); err != nil {
				return err
			}
		}
		if commits {
			if err := d.commit(ctx, emit); err != nil {
				return err
			}
		}
	}
}

// commit has the consumer commit the whole epochs that it has been given, and waits for that.
func (d *delivery) commit(ctx context.Context, emit func(record.Chunk) error) error {
	if d.end == nil {
		return nil
	}
	var acks int
	d.update(func() { acks = d.acks })
	if err := emit(record.Chunk{End: d.end, Barrier: true}); err != nil {
		return err
	}
	if err := d.await(ctx, func() bool { return d.acks > acks }); err != nil {
		return err
	}
	return d.forget()
}

// forget removes the chunks that have been committed.
func (d *delivery) forget() error {
	encoded, err := json.Marshal(d.end)
	if err != nil {
		return err
	}
	write := d.run.journal.Write()
	var freed int64
	for _, chunk := range d.read[:d.whole] {
		write.Set(chunk.key, nil)
		freed += int64(chunk.size)
	}
	write.Set(d.deliveredKey(), encoded)
	d.read = d.read[d.whole:]
	d.bytes -= freed
	d.whole = 0
	d.end = nil
	d.update(func() {
		d.backlog = max(d.backlog-freed, 0)
		d.busySince = time.Now()
	})
	d.run.signal()
	return write.Spill()
}
