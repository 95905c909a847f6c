package autocdc

import (
	"bytes"
	"slices"

	"github.com/varve-cdc/varve/internal/state"
)

// A batch of these many events has its keys far apart in a large table, so they are read ahead.
// A larger one passes through most blocks of the state anyway.
const (
	leastAhead = 512
	mostAhead  = 50_000
)

// expectKeys gives each table the keys that the batch has for it, where that is worth it.
func (s *Stage) expectKeys() error {
	for _, t := range s.tables {
		t.expected = nil
	}
	if count := s.batch.pending.count; count < leastAhead || count > mostAhead {
		return nil
	}
	return s.batch.pending.each(func(number int, key []byte, _ uint64, _ []byte) error {
		if t := s.tables[number]; t.stored != nil && (t.expected == nil || !bytes.Equal(key, t.expected[len(t.expected)-1])) {
			t.expected = append(t.expected, slices.Clone(key))
		}
		return nil
	})
}

// batchCursor returns a cursor for reconciling the batch under way.
func (t *table) batchCursor(space *state.Space) (*state.Cursor, error) {
	cursor, err := space.Cursor()
	if err == nil {
		cursor.Expect(t.expected)
	}
	return cursor, err
}
