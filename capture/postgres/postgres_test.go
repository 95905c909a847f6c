package postgres

import "testing"

func TestOnlyTheURLAndTheSlotNeedBeGiven(t *testing.T) {
	s, err := New(Options{URL: "postgres://u@127.0.0.1/shop", Slot: "varve_shop"})
	if err != nil {
		t.Fatal(err)
	}
	if o := s.(*source).Options; o.Publication != "varve_shop" || o.CopyConnections != 4 {
		t.Errorf("the publication is %q, and a copy has %d connections", o.Publication, o.CopyConnections)
	}
}
