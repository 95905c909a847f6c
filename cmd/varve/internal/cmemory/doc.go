// Package cmemory keeps a build with cgo within the memory budget. There, Pebble takes its caches and memtables from
// C's allocator, which the Go runtime's limit does not count.
package cmemory
