// Package version says which Varve this is.
package version

import "runtime/debug"

// release is set by the linker in a release build.
var release string

// String returns the release, or else the module's version as the go command stamped it.
func String() string {
	if info, ok := debug.ReadBuildInfo(); release == "" && ok && info.Main.Version != "" {
		return info.Main.Version
	} else if release == "" {
		return "(devel)"
	}
	return release
}
