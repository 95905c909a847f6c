package iceberg

import (
	"errors"
	"log/slog"
	"slices"
	"syscall"
	"testing"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	tt "github.com/varve-cdc/varve/targets/internal/targettest"
)

const firstShare, secondShare = "f+0of2", "f+1of2"

// sharedStory is a story of one share, in a table that has a row of another.
func sharedStory(t *testing.T, options Options) (*story, *tt.Flow) {
	options.Logger = slog.New(slog.DiscardHandler)
	s := &story{options: options, people: tt.People("people"), pets: tt.People("pets")}
	s.healthy = s.connect(t)
	unsynced(s.healthy)
	s.ids = tt.Acquire(t, s.healthy, firstShare).Insert(t, s.people, tt.Person(1, "a", 10, 0), tt.Person(2, "b", 10, 0))
	other := tt.Acquire(t, s.healthy, secondShare)
	other.Insert(t, s.people, tt.Person(3, "c", 10, 0))
	return s, other
}

// liveAsShare gives each table that lacks it a change, in a batch of its own, and then compacts.
func (s *story) liveAsShare(t *testing.T, target *target) error {
	w, err := target.Acquire(t.Context(), firstShare)
	for _, def := range []merge.Table{s.people, s.pets} {
		if err != nil || slices.ContainsFunc(w.Tables(), func(s merge.Snapshot) bool {
			return s.Stored().Name == def.Name && s.Stored().Checkpoint.Position == 2
		}) {
			continue
		}
		err = (&tt.Flow{Writer: w, Name: firstShare, Position: 1}).Try(t, def, func(plan merge.Plan) (err error) {
			if def.Name == s.people.Name {
				_, err = plan.Replace(s.ids[0], tt.Person(1, "a", 10, 20))
			}
			return errors.Join(err, tt.Inserting(nil, tt.Person(1, "z", 20, 0))(plan))
		})
	}
	if err != nil {
		return err
	}
	w.(*writer).maintenance.compact(t.Context())
	// Had it lost track of a compaction, this would delete from a file that is gone.
	if s.has(t, 2) {
		return (&tt.Flow{Writer: w, Name: firstShare, Position: 1}).Try(t, s.people, func(plan merge.Plan) error {
			return plan.Remove(s.ids[1], tt.Person(2, "b", 10, 0))
		})
	}
	return nil
}

func (s *story) has(t *testing.T, id int64) (found bool) {
	tt.Check(t, tt.Open(t, s.healthy, s.people).
		Scan(t.Context(), merge.Filter{}, func(_ merge.RowID, v merge.Version) error {
			found = found || v.Row.At(0).Int() == id
			return nil
		}))
	return found
}

func (s *story) expectShared(t *testing.T, people, pets []merge.Version) {
	t.Helper()
	tt.Check(t, s.liveAsShare(t, s.healthy))
	tt.Expect(t, tt.Open(t, s.healthy, s.people), merge.Filter{},
		append(people, tt.Person(1, "a", 10, 20), tt.Person(1, "z", 20, 0), tt.Person(3, "c", 10, 0))...)
	tt.Expect(t, tt.Open(t, s.healthy, s.pets), merge.Filter{}, append(pets, tt.Person(1, "z", 20, 0))...)
}

func swapCall(call string) bool { return call == "swap" || call == "reply" }

func TestAShareOutlastsAFailureARivalAndASuccessorAtAnyCommit(t *testing.T) {
	eachProtocol(t, func(t *testing.T, store newStore) {
		upset := func(name string, test func(t *testing.T, s *story, other *tt.Flow, live func(at func() error) error)) {
			t.Run(name, func(t *testing.T) {
				atEachCall(t, swapCall, func(t *testing.T, now func(string) bool) {
					s, other := sharedStory(t, store(t))
					test(t, s, other, func(at func() error) error {
						target := s.connect(t)
						watch(target, func(call, _ string) error {
							if now(call) {
								return at()
							}
							return nil
						})
						return s.liveAsShare(t, target)
					})
				})
			})
		}
		upset("failure", func(t *testing.T, s *story, _ *tt.Flow, live func(func() error) error) {
			if err := live(func() error { return syscall.EIO }); err != nil && !fault.IsTransient(err) {
				t.Fatalf("got %v, want a transient error", err)
			}
			s.expectShared(t, nil, nil)
		})
		upset("rival", func(t *testing.T, s *story, other *tt.Flow, live func(func() error) error) {
			var theirs []merge.Version
			tt.Check(t, live(func() error {
				theirs = []merge.Version{{Row: tt.Person(4, "d", 0, 0).Row.AppendInt(7), Start: record.IntValue(30)}}
				for _, def := range []merge.Table{s.people, s.pets} {
					def.Columns = append(def.Columns, tt.Column("added", record.Int))
					other.Insert(t, def, theirs...)
				}
				return nil
			}))
			s.expectShared(t, theirs, theirs)
		})
		upset("successor", func(t *testing.T, s *story, _ *tt.Flow, live func(func() error) error) {
			var successor merge.Writer
			err := live(func() error {
				successor = tt.Acquire(t, s.healthy, firstShare).Writer
				return nil
			})
			if err != nil && !errors.Is(err, merge.ErrFenced) {
				t.Fatalf("got %v, want ErrFenced", err)
			}
			if err != nil {
				if was, is := batchesIn(successor), batchesIn(tt.Acquire(t, s.healthy, firstShare)); !slices.Equal(was, is) {
					t.Fatalf("after the fence, the tables went from the batches %q to %q", was, is)
				}
			}
			s.expectShared(t, nil, nil)
		})
	})
}

func batchesIn(w merge.Writer) (batches []string) {
	for _, table := range w.Tables() {
		batches = append(batches, table.Stored().Revision)
	}
	return batches
}

func TestSharesDropOldVersionsSideBySide(t *testing.T) {
	eachProtocol(t, func(t *testing.T, store newStore) {
		s := &story{options: store(t)}
		tt.SharedExpiry(t, func() merge.Target { return s.connect(t) })
	})
}
