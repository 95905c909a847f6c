//go:build cgo

package cmemory

/*
#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

// Goroutines move between threads, and glibc would keep what is freed in an arena for each of those.
static void keepLittle(void) {
#ifdef __GLIBC__
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, 128 << 10);
#endif
}
*/
import "C"

const (
	// stateOfAFlow is the most that Pebble takes for one's cache and memtables.
	stateOfAFlow = 48 << 20

	// duckDBPages are touched as the program starts.
	duckDBPages = 16 << 20
)

// Reserve has the allocator hold little that is free, and returns how many bytes of a heap's limit to leave to it.
func Reserve(heap int64, flows int) int64 {
	C.keepLittle()
	return min(heap*3/8, min(heap*3/10, int64(flows)*stateOfAFlow)+duckDBPages)
}
