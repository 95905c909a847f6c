package dataflow

import (
	"math"
	"slices"

	"github.com/varve-cdc/varve/record"
)

// An output that is Dated has a version for each time of its messages, so its steps must see all partitions' changes
// in the order of those times. An exchange delivers them sender by sender. To date them as they come would give
// versions that have one partition's changes and lack another's. So an exchange in front of such an output is Ordered:
//
//  1. A sender dates each row with the latest message time that it has seen. It tells every partition its progress:
//     a time before which it has sent all its rows (exchange_progress.go).
//  2. A reader keeps the rows in its state (exchange_buffer.go), until all senders have passed their time. The readers
//     of a join release theirs together, oldest first. An epoch never ends within one time.
//  3. A partition that has no messages must not hold up the others. Once it has heard of a time, and its source has
//     since been read to its end, it has passed that time. A partition that nobody runs holds the others up.
//  4. A run that is meant to end reads an exchange only when all senders are done, and releases all at its end.
//
// A message that comes after its partition has passed its time is late, as it would be for a single daemon.

// sorter releases the rows of some exchanges, which are joined, in the order of their times.
// It belongs to the intake's goroutine.
type sorter struct{ buffers []*sortBuffer }

// sortersOf returns the sorter of each input that has a buffer, by its number.
func sortersOf(nodes, readers []*node) map[int]*sorter {
	sorters := map[int]*sorter{}
	for _, n := range slices.Backward(nodes) { // The last node that reads an exchange reads all that are joined to it.
		joined := &sorter{}
		for _, other := range readers {
			if r := other.work.(*reader); r.buffer != nil && sorters[r.input] == nil && n.reads(other) {
				joined.buffers = append(joined.buffers, r.buffer)
				sorters[r.input] = joined
			}
		}
	}
	return sorters
}

func (s *sorter) bufferOf(input int) *sortBuffer {
	return s.buffers[slices.IndexFunc(s.buffers, func(b *sortBuffer) bool { return b.input == input })]
}

// received returns the progress of all the senders together.
func (s *sorter) received() progress {
	all := progress{Before: math.MaxInt64}
	for _, b := range s.buffers {
		own := b.received()
		all.Latest = max(all.Latest, own.Latest)
		all.Before = min(all.Before, own.Before)
	}
	all.Before = max(all.Before, 1) // Rows that have no time wait for nothing.
	if !slices.ContainsFunc(s.buffers, (*sortBuffer).isAwaited) {
		all.Before = max(all.Before, all.Latest+1)
	}
	return all
}

// released returns how far the steps have been given the senders' rows.
func (s *sorter) released() progress {
	all := s.received()
	if b, at := s.oldest(); b != nil {
		all.Before = min(all.Before, at)
	}
	all.Latest = max(min(all.Latest, all.Before-1), 0)
	return all
}

// oldest returns the buffer that has the oldest row and the time of that, or nil.
func (s *sorter) oldest() (oldest *sortBuffer, at record.Stamp) {
	for _, b := range s.buffers {
		if own, found := b.oldest(); found && (oldest == nil || own < at) {
			oldest = b
			at = own
		}
	}
	return oldest, at
}

func (s *sorter) isDue() bool {
	b, at := s.oldest()
	return b != nil && at < s.received().Before
}

// dueSorter returns one that has rows to release, or nil.
func (in *intake) dueSorter() *sorter {
	for input := range in.Inputs {
		if s := in.sorters[input]; s != nil && s.isDue() {
			return s
		}
	}
	return nil
}

// release gives the steps about a batch of the rows that are due. It stops between two times.
func (in *intake) release(s *sorter) error {
	in.touch()
	before := s.received().Before
	var last record.Stamp
	for count := 0; ; {
		b, at := s.oldest()
		if b == nil || at >= before || count >= batchItems && at != last {
			break
		}
		changes, err := b.take(in.ctx, at)
		if err != nil {
			return err
		}
		count += len(changes)
		last = at
		if err := in.replay(b, at, changes); err != nil {
			return err
		}
	}
	in.batch.flush = true
	err := in.send()
	in.begin(-1, nil)
	return err
}

// replay sends some changes of one time through the steps, as if they had just been read.
func (in *intake) replay(b *sortBuffer, at record.Stamp, changes []record.Change) error {
	if err := in.moveTo(at); err != nil {
		return err
	}
	in.batch.input = b.input
	in.batch.partitions = b.partitions
	if err := in.giveReaders(b.input, changes); err != nil {
		return err
	}
	in.batch.lateFrom = earliestLate(changes)
	in.batch.chunk = &record.Chunk{Changes: changes}
	return in.send()
}

// holdBack puts the rows of a chunk into its input's buffer, if that has one, and leaves it the rest.
func (in *intake) holdBack(input int, chunk *record.Chunk) error {
	s := in.sorters[input]
	if s == nil {
		return nil
	}
	return s.bufferOf(input).add(in.ctx, chunk)
}

// noteEnd takes the end of an input.
func (in *intake) noteEnd(a arrival) {
	if s := in.sorters[a.input]; s != nil && a.exhausted && in.Once {
		s.bufferOf(a.input).exhausted = true
		in.touch()
	}
}
