// Package spare keeps slices for their next use. One that was just in use is still in the
// processor's cache, and costs the garbage collector nothing.
package spare

import "sync"

// Slices are those that nobody refers to any more. Several goroutines may use it.
type Slices[T any] struct{ pool sync.Pool }

// Get returns an empty slice with room for some elements.
func (s *Slices[T]) Get(room int) []T {
	if room == 0 {
		return nil
	}
	if kept, _ := s.pool.Get().(*[]T); kept != nil && cap(*kept) >= room {
		return *kept
	}
	return make([]T, 0, room+room/8)
}

// Put takes a slice, with all of its capacity. A short one is not worth keeping.
func (s *Slices[T]) Put(used []T) {
	const least = 64
	if len(used) >= least {
		clear(used)
		s.pool.Put(new(used[:0]))
	}
}
