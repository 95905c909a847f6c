package testenv

import (
	"fmt"
	"testing"
)

// FreeAddress returns a loopback address that was free just now, for a server that cannot say which port it took.
func FreeAddress(t testing.TB) string {
	t.Helper()
	return fmt.Sprint("127.0.0.1:", freePorts(t, "")[""])
}
