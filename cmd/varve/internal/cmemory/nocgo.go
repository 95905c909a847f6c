//go:build !cgo

package cmemory

// Reserve returns how many bytes of a heap's limit to leave to C's allocator.
func Reserve(int64, int) int64 { return 0 }
