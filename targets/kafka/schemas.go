package kafka

import (
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/internal/format/envelope"
	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/record"
)

// sourceFields describe what encoder.envelope writes under source.
const sourceFields = `[{"field":"connector","type":"string"},{"field":"name","type":"string"},` +
	`{"field":"schema","type":"string"},{"field":"table","type":"string"},` +
	`{"field":"ts_ms","type":"int64"},{"field":"ts_us","type":"int64"},` +
	`{"field":"snapshot","type":"string"},{"field":"sequence","type":"string"}]`

// truncateKeySchema describes what encoder.truncateKey writes.
const truncateKeySchema = `{"type":"struct","name":"varve.TruncateKey","fields":[{"field":"__truncated","type":"string"}]}`

// keySchema returns Kafka Connect's schema for the keys of a table's messages.
func keySchema(topic string, table *record.Schema) []byte {
	var columns []record.Column
	for _, at := range table.Keys {
		columns = append(columns, table.Columns[at])
	}
	return fmt.Appendf(nil, `{"type":"struct","name":%s,"fields":%s}`,
		output.AppendString(nil, topic+".Key"), envelope.AppendConnectFields(nil, columns))
}

// envelopeSchema returns Kafka Connect's schema for their values. Debezium's consumers know an envelope by the end of
// its name.
func envelopeSchema(topic string, table *record.Schema) []byte {
	row := fmt.Sprintf(`"type":"struct","optional":true,"name":%s,"fields":%s`,
		output.AppendString(nil, topic+".Value"), envelope.AppendConnectFields(nil, table.Columns))
	return fmt.Appendf(nil, `{"type":"struct","name":%s,"fields":[{"field":"before",%[2]s},{"field":"after",%[2]s},`+
		`{"field":"source","type":"struct","name":"varve.Source","fields":%s},`+
		`{"field":"op","type":"string"},{"field":"ts_ms","type":"int64"}]}`,
		output.AppendString(nil, topic+".Envelope"), row, sourceFields)
}

// withSchema puts a key or a value beside its schema, if the options ask for that. A tombstone stays one.
func (e *encoder) withSchema(schema, payload []byte) []byte {
	if !e.Schemas || payload == nil {
		return payload
	}
	return slices.Concat([]byte(`{"schema":`), schema, []byte(`,"payload":`), payload, []byte(`}`))
}

// appendValue appends a value in the form that its schema declares, or else as varve query prints it.
func (e *encoder) appendValue(to []byte, t record.Type, v record.Value) []byte {
	if e.Schemas {
		return envelope.AppendConnectValue(to, t, v)
	}
	return output.AppendValue(to, t, v)
}

// appendPlaceholder appends what stands for a value that the log left out.
func (e *encoder) appendPlaceholder(to []byte, t record.Type) []byte {
	if e.Schemas {
		return envelope.AppendConnectPlaceholder(to, t)
	}
	return append(to, unavailable...)
}
