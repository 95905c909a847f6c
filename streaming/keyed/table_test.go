package keyed

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/state"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A crash loses all since the last checkpoint, spills included.
func TestATableEqualsAMapThroughSpillsCheckpointsAndCrashes(t *testing.T) {
	const prefixBytes = 4
	for seed, limit := range []int{1 << 30, 20_000} {
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		dir := t.TempDir()
		var store *state.Store
		var table *Table
		open := func() {
			var err error
			store, err = state.Open(dir, 64<<20)
			must(t, err)
			journal, err := store.Journal()
			must(t, err)
			table = Open(journal, []byte("s1"), limit)
			table.SetPrefix(func(key []byte) int {
				if len(key) < prefixBytes {
					return 0
				}
				return prefixBytes
			})
		}
		open()
		want := map[string][]byte{}
		durable := map[string][]byte{}
		for step := range 60_000 {
			key := fmt.Appendf(nil, "%c%d", "kkkR"[random.IntN(4)], random.IntN(1500))
			switch n := random.IntN(10_000); {
			case n < 4000:
				size := random.IntN([]int{12, 12, 400}[n%3])
				if n < 4 {
					size = 2 * arenaPage
				}
				want[string(key)] = bytes.Repeat([]byte{byte(step)}, size)
				table.Put(key, want[string(key)])
			case n < 7000:
				delete(want, string(key))
				table.Delete(key)
			case n < 7010:
				write := table.journal.Write()
				table.Drain(write)
				must(t, write.Checkpoint())
				durable = maps.Clone(want)
			case n < 7012:
				must(t, store.Close())
				open()
				want = maps.Clone(durable)
			case n < 7020:
				table.Flush()
				if table.Changed() != 0 {
					t.Fatalf("step %d: a flush has left %d bytes of changes", step, table.Changed())
				}
			case n < 7030:
				var got, sorted []string
				for _, e := range table.Entries([]byte("R"), []byte("S"), math.MaxInt) {
					got = append(got, string(e.Key))
				}
				sorted = slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(k string) bool { return k[0] != 'R' })
				if !slices.Equal(got, sorted) {
					t.Fatalf("step %d: a scan gives %q, want %q", step, got, sorted)
				}
			case n < 7500 && key[0] == 'R' && len(key) >= prefixBytes:
				prefix, count := key[:prefixBytes], 0
				for k := range want {
					if strings.HasPrefix(k, string(prefix)) {
						count++
					}
				}
				if got := table.Entries(prefix, Above(prefix), math.MaxInt); len(got) != count {
					t.Fatalf("step %d: %d keys are under %s, want %d", step, len(got), prefix, count)
				}
			default:
				value, has := want[string(key)]
				if got := table.Get(key); !bytes.Equal(got, value) || has != (got != nil) {
					t.Fatalf("step %d: %s has %d bytes (%t), want %d (%t)", step, key, len(got), got != nil, len(value), has)
				}
			}
			if table.Size() > limit {
				table.Spill()
			}
			must(t, table.Err())
		}
		must(t, store.Close())
	}
}
