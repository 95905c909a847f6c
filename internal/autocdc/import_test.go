package autocdc

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// randomHistory returns versions between the instants 1 and 30, and adds them to a model as far as each key's seam.
func randomHistory(random *rand.Rand, model timelines, seam func(key int) int) (versions []merge.Version) {
	for key := 1; key <= modelKeys; key++ {
		for at, end := 1+random.IntN(25), 0; at <= 30 && at > 0; at = end + random.IntN(2)*min(end, 3) {
			v := randomValues(random)
			version := merge.Version{Row: numbers(key, v[0], v[1]), Start: record.IntValue(int64(at))}
			if end = at + 1 + random.IntN(8); random.IntN(4) == 0 {
				end = 0
			} else {
				version.End = record.IntValue(int64(end))
			}
			if versions = append(versions, version); at < seam(key) {
				model.set(key, at, &v)
			}
			if end > 0 && end < seam(key) {
				model.set(key, end, nil)
			}
		}
	}
	return versions
}

func TestAnImportGoesInFrontOnceWhateverBefallsIt(t *testing.T) {
	const copied = 20 // the first transaction's position, and its instant
	store := newStore(t)
	for seed := range uint64(2 * seeds) {
		random, isFeed := rand.New(rand.NewPCG(seed, 9)), seed%2 == 0
		schema, options := schemaOf("t", "id", "a", "b", "seq", "gone"), randomOptions(random, nil)
		schema.Keys, options.SCDType, options.Stored.Except = []int{0}, 2, []string{"seq", "gone"}
		if isFeed {
			options.Feed = &Feed{SequenceBy: []string{"seq", "id"}[:1+random.IntN(2)], Deletes: "gone = 1", LateEvents: []*Lateness{nil, {Amount: 1}}[random.IntN(2)]}
		}
		r, model, firsts, now := newRig(t, store, options), timelines{}, map[int]int{}, copied
		change := func(op record.Op, key int) record.Change {
			v, gone := randomValues(random), 0
			if model.set(key, now, &v); op == record.Delete {
				model.set(key, now, nil)
				gone = 1
			}
			if firsts[key] == 0 {
				firsts[key] = now
			}
			if row := numbers(key, v[0], v[1], now, gone); isFeed {
				return fed(schema, record.Insert, row)
			}
			return record.Change{Schema: schema, Op: op, Row: numbers(key, v[0], v[1]), Stamp: record.Stamp(now)}
		}
		first := []record.Change{{Schema: schema, Op: record.BeginCopy, Stamp: copied}, change(record.Copy, 1), change(record.Copy, 2)}
		if isFeed {
			first = first[1:]
		} else {
			model.set(3, copied, nil)
		}
		must(t, r.commit(now, first))
		goOn := func() {
			for range random.IntN(5) {
				now++
				key, op := 1+random.IntN(modelKeys), record.Update
				if firsts[key] > 0 && random.IntN(4) == 0 {
					op = record.Delete
				}
				must(t, r.commit(now, []record.Change{change(op, key)}))
			}
		}
		goOn()
		versions := randomHistory(random, model, func(key int) int {
			if !isFeed {
				return copied
			} else if firsts[key] == 0 {
				return 100
			}
			return firsts[key]
		})
		history := History{Source: schema.Name, Table: r.target.tables[schema.Name].stored.Table, Gaps: []record.Gap{{Table: schema.Name, To: copied}}}
		history.Each = func(yield func(merge.Version) error) (err error) {
			for _, i := range random.Perm(len(versions)) {
				err = errors.Join(err, yield(versions[i]))
			}
			return err
		}
		for _, r.target.crashAfter = range []int{random.IntN(3) - 1, -1} {
			must(t, r.restart())
			if _, err := r.stage.Import(t.Context(), history); !errors.Is(err, errCrash) {
				must(t, err)
			}
		}
		r.expect(schema.Name, model.versions(options), "seed", seed)
		must(t, r.restart())
		goOn()
		r.expect(schema.Name, model.versions(options), "after more changes, seed", seed)
	}
}
