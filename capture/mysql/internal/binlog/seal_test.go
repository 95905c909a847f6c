package binlog

import (
	"bytes"
	"errors"
	"slices"
	"testing"
)

func TestASealedSpoolGivesBackWhatItsFileDoesNotShow(t *testing.T) {
	a := NewAssembler(t.TempDir(), nil)
	a.Seal()
	s := &a.group.Events
	add := func(body string) error { return errors.Join(s.add(Event{Body: []byte(body)}), s.spill()) }
	err := add("the first secret")
	savepoint := s.size()
	err = errors.Join(err, add("a secret that is rolled back"))
	s.truncate(savepoint)
	err = errors.Join(err, add("the last secret"))
	parked, parkErr := s.Park()
	if err := errors.Join(err, parkErr); err != nil {
		t.Fatal(err)
	}
	defer parked.Reset()
	stored := make([]byte, parked.written)
	if _, err := parked.file.ReadAt(stored, 0); err != nil || bytes.Contains(stored, []byte("secret")) {
		t.Fatalf("the file has %q: %v", stored, err)
	}
	var bodies []string
	err = parked.Each(func(e Event) error {
		bodies = append(bodies, string(e.Body))
		return nil
	})
	if err != nil || !slices.Equal(bodies, []string{"the first secret", "the last secret"}) {
		t.Fatalf("the spool gave %q: %v", bodies, err)
	}
}
