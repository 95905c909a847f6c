package testenv

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// build is the outcome of this process's one build with some tags.
type build struct {
	once sync.Once
	path string
	err  error
}

var usual, shrunken, withSQL build

// ShrunkenVarve returns the path of a binary whose size thresholds are so small that a hundred rows cross them.
func ShrunkenVarve(t testing.TB) string {
	t.Helper()
	SkipIfShort(t)
	return shrunken.get(t, "shrink", "0")
}

// VarveWithSQL returns the path of a binary as `make build` makes it, with cgo and DuckDB: $VARVE_SQL_BIN, or else one
// that is built from this source tree, once a process.
func VarveWithSQL(t testing.TB) string {
	t.Helper()
	SkipIfShort(t)
	if given := os.Getenv("VARVE_SQL_BIN"); given != "" {
		return given
	}
	return withSQL.get(t, "", "1")
}

// get is given the values of -tags and CGO_ENABLED.
func (b *build) get(t testing.TB, tags, cgo string) string {
	t.Helper()
	cache := cacheFolder(t)
	b.once.Do(func() { b.path, b.err = buildVarve(cache, tags, cgo) })
	if b.err != nil {
		t.Fatalf("build varve: %v", b.err)
	}
	return b.path
}

// Varve returns the path of the real binary: $VARVE_BIN, or else one that is
// built from this source tree, without cgo, once a process.
func Varve(t testing.TB) string {
	t.Helper()
	SkipIfShort(t)
	if given := os.Getenv("VARVE_BIN"); given != "" {
		if _, err := exec.LookPath(given); err != nil || !filepath.IsAbs(given) {
			t.Fatalf("VARVE_BIN is %q\n  fix: unset it, or give the absolute path of a varve binary", given)
		}
		return given
	}
	return usual.get(t, "", "0")
}

// buildVarve keeps one binary for each source tree. So nothing is left to remove
// when the process ends, and go build does not link again if nothing changed.
func buildVarve(cache, tags, cgo string) (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the source tree: %w\n  fix: put go on PATH, or set VARVE_BIN", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	digest := sha256.Sum256([]byte(root + tags + cgo))
	dir := filepath.Join(cache, "builds", fmt.Sprintf("%x", digest[:8]))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()

	// Tests in other processes may be running the binary, so it is replaced in one step.
	binary := filepath.Join(dir, "varve")
	draft := filepath.Join(dir, "draft")
	command := exec.Command("go", "build", "-tags", tags, "-o", draft, "./cmd/varve")
	command.Dir = root
	command.Env = append(os.Environ(), "CGO_ENABLED="+cgo)
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	next := filepath.Join(dir, "next")
	defer func() { _ = os.Remove(next) }() // Rename keeps it if both names are one file already
	_ = os.Remove(next)
	if err := os.Link(draft, next); err != nil {
		return "", err
	}
	return binary, os.Rename(next, binary)
}
