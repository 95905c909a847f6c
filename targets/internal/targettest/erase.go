package targettest

import (
	"errors"
	"testing"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

func (f *Flow) erase(t *testing.T, table record.Name, what merge.Erasure, want int64) {
	t.Helper()
	if got := Must(f.Writer.(merge.Eraser).Erase(t.Context(), table, what))(t); got != want {
		t.Fatalf("%d versions were erased, want %d", got, want)
	}
}

func erasure(t *testing.T, connect Connect) {
	target, people := connect(), People("people")
	f := Acquire(t, target, "f")
	ids := f.Insert(t, people, Person(1, "a", 10, 0), Person(2, "b", 10, 0), Person(3, "c", 10, 0))
	f.Edit(t, people, func(plan merge.Plan) error {
		Must(plan.Replace(ids[0], Person(1, "a", 10, 20)))(t)
		Must(plan.Replace(ids[1], Person(2, "b", 10, 30)))(t)
		return Inserting(nil, Person(1, "a2", 20, 0), Person(2, "b2", 30, 0))(plan)
	})
	// Another connection's snapshot would keep the old rows, so this test has only one.
	before := Open(t, target, people).Stored()

	f.erase(t, people.Name, merge.Erasure{EndedBy: record.IntValue(20)}, 1)
	if now := Open(t, target, people).Stored(); now.Revision != before.Revision {
		t.Fatalf("dropping old versions gave the revision %s", now.Revision)
	}
	f.Edit(t, people, func(plan merge.Plan) error { return plan.Remove(ids[2], Person(3, "c", 10, 0)) })
	Expect(t, Open(t, target, people), merge.Filter{}, Person(1, "a2", 20, 0), Person(2, "b", 10, 30),
		Person(2, "b2", 30, 0))

	before = Open(t, target, people).Stored()
	second := merge.Erasure{Keys: []record.Row{record.NewRow(record.IntValue(2))}}
	f.erase(t, people.Name, second, 2)
	f.erase(t, people.Name, second, 0)
	after := Open(t, target, people)
	Expect(t, after, merge.Filter{}, Person(1, "a2", 20, 0))
	if now := after.Stored(); now.Revision == before.Revision || now.Checkpoint != before.Checkpoint ||
		now.Note != before.Note {
		t.Fatalf("an erasure made %+v of %+v", now, before)
	}

	stranger := Acquire(t, target, "other").Writer.(merge.Eraser)
	if _, err := stranger.Erase(t.Context(), people.Name, merge.Erasure{Columns: []int{1}}); err == nil {
		t.Fatal("a flow erased from another's table")
	}
}

func erasureOfRetired(t *testing.T, connect Connect) {
	target, people := connect(), People("people")
	Acquire(t, target, "f").Insert(t, people, Person(1, "a", 20, 0))
	people.Name = Must(Acquire(t, target, "f").Retire(t.Context(), "_old"))(t)[0]
	Acquire(t, target, "f").erase(t, people.Name, merge.Erasure{Columns: []int{1}}, 1)
	Expect(t, Open(t, target, people), merge.Filter{},
		merge.Version{Row: record.NewRow(record.IntValue(1)), Start: record.IntValue(20)})
}

// SharedExpiry is for a kind of target whose tables several shares may write.
func SharedExpiry(t *testing.T, connect Connect) {
	target, people := connect(), People("people")
	first := Acquire(t, target, "f+0of2")
	ids := first.Insert(t, people, Person(1, "a", 10, 20), Person(1, "b", 20, 40), Person(1, "c", 40, 0))
	second := Acquire(t, target, "f+1of2")
	second.Insert(t, people, Person(2, "a", 10, 25), Person(2, "b", 25, 0))

	expire := func(f *Flow, horizon record.Stamp) error {
		gap := record.Gap{Table: people.Name, To: horizon, Reason: "retain"}
		if err := f.Batch(t).Commit(t.Context(), At(f.Name, 1, people.Name), []record.Gap{gap}); err != nil {
			return err
		}
		_, err := f.Writer.(merge.Eraser).Erase(t.Context(), people.Name,
			merge.Erasure{EndedBy: record.IntValue(int64(horizon))})
		return err
	}
	Check(t, expire(first, 30))
	Check(t, expire(second, 27))
	if gaps := Must(target.Gaps(t.Context()))(t); len(gaps) != 1 || gaps[0].To != 30 {
		t.Errorf("the gaps are %v, want one that ends at the later horizon", gaps)
	}
	first.Edit(t, people, func(plan merge.Plan) error { return plan.Remove(ids[1], Person(1, "b", 20, 40)) })
	Expect(t, Open(t, target, people), merge.Filter{}, Person(1, "c", 40, 0), Person(2, "b", 25, 0))

	Acquire(t, target, second.Name)
	_, err := second.Writer.(merge.Eraser).Erase(t.Context(), people.Name, merge.Erasure{EndedBy: record.IntValue(30)})
	if !errors.Is(err, merge.ErrFenced) {
		t.Errorf("a share that has been fenced gets %v", err)
	}
}
