package integration

import (
	"fmt"
	"math"
	"math/big"
	"testing"

	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/kafka"
)

// typedValue is a value of a column that is published with its schema.
type typedValue struct {
	record.Type
	value record.Value
}

func valuesOfEveryType() []typedValue {
	of := func(kind record.Kind, value record.Value) typedValue {
		return typedValue{record.Type{Kind: kind}, value}
	}
	count := func(kind record.Kind, n int64) typedValue { return of(kind, record.IntValue(n)) }
	decimal := func(unscaled *big.Int) typedValue {
		return typedValue{record.Type{Kind: record.Decimal, Precision: 38, Scale: 2}, record.DecimalValue(unscaled)}
	}
	values := []typedValue{
		of(record.Boolean, record.BoolValue(true)), count(record.Int, math.MinInt32), count(record.BigInt, math.MaxInt64),
		of(record.Float, record.FloatValue(1.5)), of(record.Double, record.FloatValue(math.NaN())),
		decimal(big.NewInt(0)), decimal(big.NewInt(128)), decimal(new(big.Int).Lsh(big.NewInt(-3), 100)),
		of(record.String, record.StringValue(`"é"`)), of(record.Binary, record.Value{0, 255}),
		of(record.UUID, record.Value("0123456789abcdef")), count(record.Time, 86_399_999_999),
		count(record.Date, -1), count(record.Timestamp, -1), count(record.TimestampTZ, -1), count(record.TimestampNS, 1),
	}
	for _, element := range values {
		array := record.Type{Kind: record.Array, Element: &element.Type}
		values = append(values, typedValue{array, record.Value(record.NewRow(element.value, nil))})
	}
	values = append(values, count(record.Date, record.InfiniteDate), count(record.Date, record.NegativeInfiniteDate))
	const in44BC, in12026 = -63_549_360_000_000_000, 317_336_745_600_000_000
	for _, micros := range []int64{in44BC, in12026, record.InfiniteTimestamp, record.NegativeInfiniteTimestamp} {
		values = append(values, count(record.Timestamp, micros), count(record.TimestampTZ, micros))
	}
	return append(values, of(record.JSON, record.StringValue(`{"a":[1]}`)))
}

// The reader knows the forms of Debezium itself, which TestPeerDebeziumGivesTheHistoryOfVarvesOwnCapture holds it to.
func TestEnvelopesWithSchemasGiveAReaderEveryTypeAndValue(t *testing.T) {
	testenv.SkipIfShort(t)
	t.Parallel()
	table := &record.Schema{
		Name: record.Name{Namespace: "public", Table: "kinds"}, Keys: []int{0},
		Columns: []record.Column{{Name: "day", Type: record.Type{Kind: record.Date}}, {Name: "turn", Type: record.Type{Kind: record.Int}}},
	}
	values := valuesOfEveryType()
	var large []int
	for i, v := range values {
		switch v.Kind {
		case record.String, record.Binary, record.JSON, record.Array:
			large = append(large, len(table.Columns))
		}
		table.Columns = append(table.Columns, record.Column{Name: fmt.Sprint("c", i), Type: v.Type})
	}
	change := func(op record.Op, day, turn int64, unchanged ...int) record.Change {
		row := []record.Value{record.IntValue(day), record.IntValue(turn)}
		for _, v := range values {
			row = append(row, v.value)
		}
		for _, at := range unchanged {
			row[at] = nil
		}
		return record.Change{
			Schema: table, Op: op, Row: record.NewRow(row...), Unchanged: unchanged,
			Position: record.Position(turn), Stamp: record.Stamp(turn * 1e6),
		}
	}

	cluster := testenv.Kafka(t)
	topic := cluster.Topic(t, 1)
	target, err := kafka.New(kafka.Options{
		Brokers: cluster.Brokers, Topic: func(record.Name) string { return topic }, Debezium: true, Schemas: true,
	})
	guaranteeCheck(t, err)
	t.Cleanup(target.Close)
	guaranteeCheck(t, target.Write(t.Context(), &record.Chunk{Changes: []record.Change{
		change(record.Insert, 0, 1), change(record.Truncate, 0, 2), change(record.Insert, 1, 3), change(record.Insert, 2, 4),
		change(record.Delete, 1, 5), change(record.Update, 2, 6, large...),
	}}))
	guaranteeCheck(t, target.Sent()(t.Context()))

	reader := topicReader(t, cluster.Brokers[0], topic, "")
	reader.Run(t, "run", "--once")
	rows := reader.Rows(t, "query", "kinds")
	if len(rows) != 1 || rows[0].Texts("day", "turn") != "1970-01-03 6" {
		t.Fatalf("the current rows are %s", rows)
	}
	for i, v := range values {
		if got, want := rows[0][fmt.Sprint("c", i)], output.AppendValue(nil, v.Type, v.value); string(got) != string(want) {
			t.Errorf("the %s %s is read as %s", v.Type, want, got)
		}
	}
}
