package envelope

import (
	"encoding/base64"
	"fmt"
	"strconv"

	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/record"
)

// This file writes schemas and values as Kafka Connect's JSON converter does for Debezium's PostgreSQL connector.

// connectType returns the type of a kind's values in Kafka Connect, and the name of its logical type if it has one.
func connectType(kind record.Kind) (physical, logical string) {
	switch kind {
	case record.Boolean:
		return "boolean", ""
	case record.Int:
		return "int32", ""
	case record.BigInt:
		return "int64", ""
	case record.Float:
		return "float", ""
	case record.Double:
		return "double", ""
	case record.Decimal:
		return "bytes", "org.apache.kafka.connect.data.Decimal"
	case record.Binary:
		return "bytes", ""
	case record.UUID:
		return "string", "io.debezium.data.Uuid"
	case record.Date:
		return "int32", "io.debezium.time.Date"
	case record.Time:
		return "int64", "io.debezium.time.MicroTime"
	case record.Timestamp:
		return "int64", "io.debezium.time.MicroTimestamp"
	case record.TimestampNS:
		return "int64", "io.debezium.time.NanoTimestamp"
	case record.TimestampTZ, record.TimestampTZNS:
		return "string", "io.debezium.time.ZonedTimestamp"
	case record.JSON:
		return "string", "io.debezium.data.Json"
	case record.Array:
		return "array", ""
	default:
		return "string", ""
	}
}

// AppendConnectFields appends the JSON array that describes the fields of a struct. Each of them may be null.
func AppendConnectFields(to []byte, columns []record.Column) []byte {
	to = append(to, '[')
	for i, column := range columns {
		if i > 0 {
			to = append(to, ',')
		}
		to = append(to, `{"field":`...)
		to = output.AppendString(to, column.Name)
		to = append(to, ',')
		to = appendConnectType(to, column.Type)
		to = append(to, '}')
	}
	return append(to, ']')
}

// appendConnectType appends the members of a type's schema, without braces.
func appendConnectType(to []byte, t record.Type) []byte {
	physical, logical := connectType(t.Kind)
	to = fmt.Appendf(to, `"type":%q,"optional":true`, physical)
	if logical != "" {
		to = fmt.Appendf(to, `,"name":%q,"version":1`, logical)
	}
	switch t.Kind {
	case record.Decimal:
		to = fmt.Appendf(to, `,"parameters":{"scale":"%d","connect.decimal.precision":"%d"}`, t.Scale, t.Precision)
	case record.Array:
		to = append(to, `,"items":{`...)
		to = appendConnectType(to, *t.Element)
		to = append(to, '}')
	}
	return to
}

// AppendConnectValue appends a value in the form that AppendConnectFields declares for its type.
func AppendConnectValue(to []byte, t record.Type, v record.Value) []byte {
	if v == nil {
		return append(to, "null"...)
	}
	switch t.Kind {
	case record.Decimal: // Varve too keeps the digits in two's complement, with the highest byte first.
		return output.AppendValue(to, record.Type{Kind: record.Binary}, v)
	case record.Date, record.Time, record.Timestamp, record.TimestampNS:
		return strconv.AppendInt(to, debeziumCount(t.Kind, v.Int()), 10)
	case record.TimestampTZ:
		if micros := v.Int(); micros >= year10000 && micros != record.InfiniteTimestamp {
			return output.AppendString(to, "+"+t.Format(v)) // ISO 8601 asks for a sign before a year of five digits.
		}
	case record.Array:
		return appendConnectArray(to, *t.Element, record.Row(v))
	}
	return output.AppendValue(to, t, v)
}

// year10000 is when that year begins, in microseconds since 1970.
const year10000 = 253_402_300_800_000_000

// debeziumCount returns Debezium's number for an infinite date or timestamp, and any other as it is.
func debeziumCount(kind record.Kind, n int64) int64 {
	switch {
	case kind == record.Date && n == record.InfiniteDate:
		return infiniteDays
	case kind == record.Date && n == record.NegativeInfiniteDate:
		return negativeInfiniteDays
	case kind == record.Timestamp && n == record.InfiniteTimestamp:
		return jdbcInfinity
	case kind == record.Timestamp && n == record.NegativeInfiniteTimestamp:
		return jdbcNegativeInfinity
	default:
		return n
	}
}

func appendConnectArray(to []byte, element record.Type, elements record.Row) []byte {
	to = append(to, '[')
	for len(elements) > 0 {
		var v record.Value
		v, elements = elements.Next()
		to = AppendConnectValue(to, element, v)
		if len(elements) > 0 {
			to = append(to, ',')
		}
	}
	return append(to, ']')
}

// AppendConnectPlaceholder appends what stands for an unavailable value, in a form that fits the type's schema.
func AppendConnectPlaceholder(to []byte, t record.Type) []byte {
	physical, _ := connectType(t.Kind)
	switch physical {
	case "array":
		to = append(to, '[')
		to = appendPlaceholderElements(to, *t.Element)
		return append(to, ']')
	case "bytes":
		return output.AppendString(to, base64.StdEncoding.EncodeToString([]byte(format.DefaultPlaceholder)))
	default:
		return output.AppendString(to, format.DefaultPlaceholder)
	}
}

// appendPlaceholderElements appends the placeholder as one element, or each of its bytes where elements are numbers.
func appendPlaceholderElements(to []byte, element record.Type) []byte {
	physical, _ := connectType(element.Kind)
	switch {
	case element.Kind == record.UUID:
		return output.AppendValue(to, element, format.PlaceholderUUID([]byte(format.DefaultPlaceholder)))
	case physical == "string" || physical == "bytes":
		return AppendConnectPlaceholder(to, element)
	}
	for i, b := range []byte(format.DefaultPlaceholder) {
		if i > 0 {
			to = append(to, ',')
		}
		to = strconv.AppendInt(to, int64(b), 10)
	}
	return to
}
