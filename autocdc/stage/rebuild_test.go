package stage

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/record"
)

// rebuild loses the state, and goes on from the tables.
func (r *rig) rebuild() {
	r.t.Helper()
	must(r.t, r.stage.Close())
	r.stage = nil
	must(r.t, r.store.Clear())
	r.rebuilds = true
	must(r.t, r.restart())
	r.rebuilds = false
	must(r.t, r.restart())
}

// playAcrossALoss commits transactions, and loses the state at some point. The source may then send some again.
func (r *rig) playAcrossALoss(random *rand.Rand, transactions [][]record.Change) {
	r.t.Helper()
	lost := 1 + random.IntN(len(transactions)-1)
	r.play(random, transactions[:lost], 1+random.IntN(10), r.mishaps(random)...)
	r.rebuild()
	again := []int{lost, 0}[random.IntN(2)]
	r.play(random, slices.Concat(transactions[:lost], transactions[again:]), 1+random.IntN(10), r.mishaps(random)...)
}

func TestEventsAroundARebuild(t *testing.T) {
	store, schema := newStore(t), plainSchema()
	const refused = "refused"
	for _, c := range []struct {
		before, after  string
		storesSequence bool
		scd            int
		want           string
	}{
		{"a@10 b@20", "c@30 x@25", false, 2, "a [10,20) · b [20,25) · x [25,30) · c [30,NULL)"},
		{"a@10 delete@20", "b@30", false, 2, "a [10,20) · b [30,NULL)"},
		{"a@10 a@15 b@20 delete@30", "a@10 a@15 b@20 delete@30 delete@5", false, 2, "a [10,20) · b [20,30)"},
		{"a@10 truncate@20 b@30", "truncate@20 truncate@40", false, 2, "a [10,20) · b [30,40)"},
		{"a@5 a@15 c@20", "b@12", false, 2, refused},
		{"a@10 b@20", "x@20", false, 2, refused},
		{"a@10 b@20", "x@5", false, 2, refused},
		{"a@10 b@20", "delete@15", false, 2, refused},
		{"a@10 b@20", "truncate@15", false, 2, refused},
		{"a@10 delete@20", "x@15", false, 2, refused},
		{"a@5 a@15", "b@12", false, 2, "a [5,12) · b [12,NULL)"},
		{"a@5 a@15", "b@12", true, 2, refused},
		{"a@5 a@15", "a@12 b@16", true, 2, "a 15 [5,16) · b 16 [16,NULL)"},
		{"a@10 b@20", "x@15", true, 1, "b 20"},
		{"a@10 b@20", "x@25", true, 1, "x 25"},
		{"a@10 b@20", "x@15", false, 1, "x"},
	} {
		options := plainOptions()
		options.SCDType = c.scd
		if c.storesSequence {
			options.Stored = Columns{}
		}
		r := newRig(t, store, options)
		must(t, r.next(eventsOf(schema, c.before)...))
		was := r.versions(schema.Name)
		r.rebuild()
		if log := r.log.String(); strings.Count(log, "going on from the table") != 1 {
			t.Fatalf("%v: the log is\n%s", c, log)
		}
		err := r.next(eventsOf(schema, c.after)...)
		if c.want == refused {
			expectError(t, err, "in.jsonl, line 7", "can no longer be placed", "on_bad_record: quarantine")
			r.expect(schema.Name, was, c)
			continue
		}
		must(t, err)
		r.expect(schema.Name, strings.Split("1 "+strings.ReplaceAll(c.want, " · ", "·1 "), "·"), c)
	}
}

func TestARebuildNeverChangesTheHistoryOfAFeedInOrder(t *testing.T) {
	store := newStore(t)
	schema := schemaOf("t", "id", "a", "b", "op", "seq", "tie")
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 4))
		options := randomOptions(random, &Feed{SequenceBy: []string{"seq", "tie"}, Deletes: "op = 2", Truncates: "op = 3"})
		options.Stored.Except = [][]string{{"op"}, {"op", "tie"}, {"op", "seq", "tie"}}[seed%3]
		if random.IntN(3) == 0 {
			options.Feed.LateEvents = &Lateness{Amount: 1000}
		}
		var transactions [][]record.Change
		for i := range 40 {
			v := randomValues(random)
			row := numbers(1+random.IntN(modelKeys), v[0], v[1], randomKind(random), 110+i, 1+random.IntN(2))
			transactions = append(transactions, []record.Change{fed(schema, record.Insert, row)})
		}
		undisturbed := newRig(t, store, options)
		must(t, undisturbed.next(transactions...))

		r := newRig(t, store, options)
		r.playAcrossALoss(random, transactions)
		r.expect(schema.Name, undisturbed.versions(schema.Name), "seed", seed, options, options.Feed)
	}
}

func TestARebuildNeverChangesTheHistoryOfEnvelopesInOrder(t *testing.T) {
	store := newStore(t)
	schema := schemaOf("t", "id", "a", "b")
	ops := []record.Op{upsertEvent: record.Update, deleteEvent: record.Delete, truncateEvent: record.Truncate}
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 5))
		options := randomOptions(random, &Feed{Enveloped: true})
		var transactions [][]record.Change
		for i := range 40 {
			key, v := 1+random.IntN(modelKeys), randomValues(random)
			change := fed(schema, ops[randomKind(random)], numbers(key, v[0], v[1]))
			change.Message.Time = record.Stamp(100 + 10*i)
			change.Message.Order = binary.BigEndian.AppendUint32(nil, uint32(250+i))
			transactions = append(transactions, []record.Change{change})
			if change.Op == record.Delete {
				tombstone := fed(schema, record.Tombstone, numbers(key))
				tombstone.Message.Time = 9000
				transactions = append(transactions, []record.Change{tombstone})
			}
		}
		undisturbed := newRig(t, store, options)
		undisturbed.play(random, transactions, 1, func() {})

		r := newRig(t, store, options)
		r.playAcrossALoss(random, transactions)
		r.expect(schema.Name, undisturbed.versions(schema.Name), "seed", seed, options, options.Feed)
	}
}

func TestARebuildNeverChangesTheHistoryOfExportsInOrder(t *testing.T) {
	store := newStore(t)
	schema := schemaOf("t", "id", "a", "b")
	schema.Export = &record.Type{Kind: record.BigInt}
	for seed := range uint64(seeds / 2) {
		random := rand.New(rand.NewPCG(seed, 6))
		options := randomOptions(random, &Feed{})
		var exports [][]record.Change
		for at := 1; at <= 8; at++ {
			changes := []record.Change{fed(schema, record.BeginCopy, numbers(at))}
			for _, key := range random.Perm(modelKeys)[random.IntN(modelKeys):] {
				changes = append(changes, fed(schema, record.Copy, numbers(1+key, random.IntN(2), random.IntN(2))))
			}
			exports = append(exports, changes)
		}
		undisturbed := newRig(t, store, options)
		undisturbed.play(random, exports, 1, func() {})

		r := newRig(t, store, options)
		lost := 1 + random.IntN(len(exports)-1)
		r.play(random, exports[:lost], 1, func() {})
		r.rebuild()
		r.play(random, slices.Concat(exports[:lost], exports[lost*random.IntN(2):]), 1, r.mishaps(random)...)
		r.expect(schema.Name, undisturbed.versions(schema.Name), "seed", seed, options)
	}
}
