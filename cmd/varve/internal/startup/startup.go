// Package startup holds the garbage collector back while the program's packages are initialised. One of iceberg-go's
// parses 30 MB worth of definitions then, which in a heap that is still tiny would cost a dozen collections.
//
// Go initialises a package as soon as it can, so this one must import little.
package startup

import "runtime/debug"

var usualPercent = debug.SetGCPercent(-1)

// End lets the collector work again.
func End() { debug.SetGCPercent(usualPercent) }
