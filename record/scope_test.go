package record

import (
	"math/rand/v2"
	"reflect"
	"testing"
)

func TestSpansJoinAndSubtractAsSets(t *testing.T) {
	const values = 12
	integer := Type{Kind: Int}
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 400 {
		var spans Spans
		var want [values]bool
		for range 6 {
			from := random.IntN(values)
			below := from + 1
			span := Span{From: IntValue(int64(from)), Below: IntValue(int64(from))}
			if round%2 == 0 {
				below += random.IntN(values - from)
				span.Below = IntValue(int64(below))
				if from == 0 {
					span.From = nil
				}
				if below == values {
					span.Below = nil
				}
			}
			adds := random.IntN(3) > 0
			if adds {
				spans = spans.With(integer, Spans{span})
			} else {
				spans = spans.Without(integer, Spans{span})
			}
			for v := range values {
				if from <= v && v < below {
					want[v] = adds
				}
				if spans.has(integer, IntValue(int64(v))) != want[v] || spans.has(integer, nil) {
					t.Fatalf("round %d: %v is wrong about %d, or has NULL; want %v", round, spans, v, want)
				}
			}
		}
	}
}

func TestAScopeTravelsAsARow(t *testing.T) {
	spans := Spans{{Below: IntValue(1)}, {From: IntValue(5), Below: IntValue(5)}}
	for _, scope := range []*Scope{nil, {Column: 2, Spans: spans}, {Spared: spans}, {Spans: spans[:1], Spared: spans[1:]}} {
		if got := ScopeOf(scope.Row(), func(columns []int) []int { return columns }); !reflect.DeepEqual(got, scope) {
			t.Errorf("got %v, want %v", got, scope)
		}
	}
}
