package stage

import (
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/varve-cdc/varve/record"
)

// withPlaces returns a schema whose second column is a decimal, or for no places a bigint.
func withPlaces(schema *record.Schema, places int) *record.Schema {
	wider := *schema
	wider.Columns = slices.Clone(schema.Columns)
	if places > 0 {
		wider.Columns[1].Type = record.Type{Kind: record.Decimal, Precision: record.MaxPrecision, Scale: places}
	}
	return &wider
}

func TestAFeedThatWidensAColumnHasTheHistoryOfOneThatWasAlwaysWide(t *testing.T) {
	store := newStore(t)
	narrow := schemaOf("t", "id", "a", "b", "op", "seq")
	schemas := []*record.Schema{narrow, withPlaces(narrow, 1), withPlaces(narrow, 2)}
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 7))
		options := randomOptions(random, &Feed{SequenceBy: []string{"seq"}, Deletes: "op = 2", Truncates: "op = 3"})
		options.Stored.Except = []string{"op", "seq"}
		if random.IntN(3) == 0 {
			options.Feed.LateEvents = &Lateness{Amount: 100}
		}
		var widening, wide [][]record.Change
		for i := range 45 {
			places, v := i/15, randomValues(random)
			key, kind, seq := 1+random.IntN(modelKeys), randomKind(random), 1+i+random.IntN(30)
			event := func(places int) []record.Change {
				a := v[0] * []int{1, 10, 100}[places]
				return []record.Change{fed(schemas[places], record.Insert, numbers(key, a, v[1], kind, seq))}
			}
			widening = append(widening, event(places))
			wide = append(wide, event(2))
		}
		always := newRig(t, store, options)
		always.play(random, wide, 1, func() {})

		r := newRig(t, store, options)
		r.play(random, widening, 1+random.IntN(40), r.mishaps(random)...)
		r.expect(narrow.Name, always.versions(narrow.Name), "seed", seed, options, options.Feed)
	}
}

func TestAKeyThatChangesAsAColumnWidensKeepsItsValues(t *testing.T) {
	store := newStore(t)
	narrow := schemaOf("t", "id", "a")
	wide := withPlaces(narrow, 2)
	at := func(time int, change record.Change) []record.Change {
		change.Message.Time = record.Stamp(time)
		change.Message.Order = []byte{byte(time)}
		return []record.Change{change}
	}
	for size := 1; size <= 2; size++ {
		moved := fed(wide, record.Update, numbers(2))
		moved.Old = numbers(1)
		moved.Unchanged = []int{1}
		r := newRig(t, store, Options{SCDType: 2, Feed: &Feed{Keys: []string{"id"}, Enveloped: true}})
		changes := [][]record.Change{at(10, fed(narrow, record.Insert, numbers(1, 20))), at(20, moved)}
		for batch := range slices.Chunk(changes, size) {
			must(t, r.next(batch...))
		}
		r.expect(narrow.Name, []string{"1 20.00 [10,20)", "2 20.00 [20,NULL)"}, "in batches of", size)
	}
}

func TestADecimalThatHasNoRoomForMorePlacesIsRefused(t *testing.T) {
	narrow := schemaOf("t", "id", "a", "seq")
	r := newRig(t, newStore(t), Options{SCDType: 2, Feed: &Feed{Keys: []string{"id"}, SequenceBy: []string{"seq"}}})
	huge := record.DecimalValue(new(big.Int).Exp(big.NewInt(10), big.NewInt(37), nil))
	must(t, r.next([]record.Change{fed(withPlaces(narrow, 1), record.Insert, numbers(1).Append(huge).AppendInt(1))}))
	was := r.versions(narrow.Name)
	err := r.next([]record.Change{fed(withPlaces(narrow, 2), record.Insert, numbers(2, 5, 2))})
	expectError(t, err, `column "a" is now decimal(38,2)`, "too many digits", "`column_types`")
	r.expect(narrow.Name, was)

	must(t, r.restart())
	asText := schemaOf("t", "id", "a string", "seq")
	must(t, r.next([]record.Change{fed(asText, record.Insert, numbers(2).Append(record.StringValue("0.05")).AppendInt(2))}))
	if got := r.versions(narrow.Name); len(got) != 2 {
		t.Errorf("the table holds %q", got)
	}
}
