package dataflow

import (
	"testing"

	"github.com/varve-cdc/varve/state"
)

func TestToLookAtARunningGraphsStateKeepsWhatItHasSpilled(t *testing.T) {
	store, err := state.Open(t.TempDir(), 64<<20)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	journal, err := store.Journal()
	if err != nil {
		t.Fatal(err)
	}
	key := []byte("key")
	write := journal.Write()
	write.Undo(key, nil)
	write.Set(key, []byte("spilled"))
	if err := write.Spill(); err != nil {
		t.Fatal(err)
	}

	if _, err := CopyOf(store, "db", "view"); err != nil {
		t.Fatal(err)
	}
	if _, err := OutlineOf(store); err != nil {
		t.Fatal(err)
	}
	if value, err := journal.Get(key); string(value) != "spilled" {
		t.Fatalf("the key has the value %q, with the error %v", value, err)
	}
}
