package envelope

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/record"
)

// A value that its shape's type cannot hold is handed on as exact text. The table then
// refuses it, or keeps it in a column that the user declared to be of another type.

const (
	// What PostgreSQL's JDBC driver has for infinite timestamps, which Debezium passes on.
	jdbcInfinity         = 9223372036825200000
	jdbcNegativeInfinity = -9223372036832400000

	// PostgreSQL's widest numeric.
	maxScale        = 16383
	maxDecimalBytes = 64 << 10
)

// logical returns the shape for a logical type of Debezium, Kafka Connect or Avro, or nil.
func logical(name string, precision, scale int) *shape {
	switch name {
	case "org.apache.kafka.connect.data.Decimal", "decimal":
		return decimal(precision, scale)
	case "io.debezium.data.VariableScaleDecimal":
		return meaning(record.String, variableDecimal)
	case "io.debezium.time.Date", "org.apache.kafka.connect.data.Date", "date":
		return counted(record.Date, 24*time.Hour)
	case "io.debezium.time.Time", "org.apache.kafka.connect.data.Time", "time-millis":
		return counted(record.Time, time.Millisecond)
	case "io.debezium.time.MicroTime", "time-micros":
		return counted(record.Time, time.Microsecond)
	case "io.debezium.time.NanoTime":
		return counted(record.Time, time.Nanosecond)
	case "io.debezium.time.Timestamp", "org.apache.kafka.connect.data.Timestamp", "local-timestamp-millis":
		return counted(record.Timestamp, time.Millisecond)
	case "io.debezium.time.MicroTimestamp", "local-timestamp-micros":
		return counted(record.Timestamp, time.Microsecond)
	case "io.debezium.time.NanoTimestamp", "local-timestamp-nanos":
		return counted(record.TimestampNS, time.Nanosecond)
	case "timestamp-millis":
		return counted(record.TimestampTZ, time.Millisecond)
	case "timestamp-micros":
		return counted(record.TimestampTZ, time.Microsecond)
	case "timestamp-nanos":
		return counted(record.TimestampTZNS, time.Nanosecond)
	case "io.debezium.time.ZonedTimestamp":
		return meaning(record.TimestampTZ, zoned)
	case "io.debezium.time.IsoDate":
		return meaning(record.Date, withoutZone)
	case "io.debezium.time.IsoTime":
		return meaning(record.Time, withoutZone)
	case "io.debezium.time.IsoTimestamp":
		return simple(record.Timestamp)
	case "io.debezium.data.Uuid", "uuid":
		return simple(record.UUID)
	case "io.debezium.data.Json":
		return meaning(record.JSON, embeddedJSON)
	default:
		return nil
	}
}

func meaning(kind record.Kind, read func(format.Datum) (format.Datum, error)) *shape {
	return &shape{column: record.Type{Kind: kind}, meaning: read}
}

func exactText(text string) format.Datum {
	return format.Typed(&record.Type{Kind: record.String}, record.StringValue(text))
}

// misfit is exactText for a value alone. Its column keeps the type that the schema gives it.
func misfit(text string) (format.Datum, error) {
	return format.Parse(format.AppendQuoted(nil, []byte(text)))
}

func embeddedJSON(d format.Datum) (format.Datum, error) {
	return format.Datum{Kind: format.Cell, Raw: d.Text()}, nil
}

func withoutZone(d format.Datum) (format.Datum, error) {
	return exactText(strings.TrimSuffix(string(d.Text()), "Z")), nil
}

func zoned(d format.Datum) (format.Datum, error) {
	switch string(d.Text()) {
	case "infinity":
		return format.Typed(&record.Type{Kind: record.TimestampTZ}, record.IntValue(record.InfiniteTimestamp)), nil
	case "-infinity":
		return format.Typed(&record.Type{Kind: record.TimestampTZ}, record.IntValue(record.NegativeInfiniteTimestamp)), nil
	}
	if micros, ok := withSignedYear(d.Text()); ok {
		return format.Typed(&record.Type{Kind: record.TimestampTZ}, record.IntValue(micros)), nil
	}
	return d, nil
}

// withSignedYear reads an instant before the year 0 or after 9999, whose year has a sign in ISO 8601.
func withSignedYear(text []byte) (micros int64, ok bool) {
	if len(text) == 0 || text[0] != '+' && text[0] != '-' {
		return 0, false
	}
	digits, rest, _ := strings.Cut(string(text[1:]), "-")
	year, err := strconv.Atoi(string(text[:1]) + digits)
	const infiniteYear = 70_000
	if err != nil || year <= -infiniteYear || year >= infiniteYear {
		return 0, false
	}
	// Go reads only years of four digits. The calendar repeats itself every 400 years.
	alike := 2000 + year%400
	at, err := time.Parse(time.RFC3339Nano, fmt.Sprint(alike, "-", rest))
	if err != nil || at.Nanosecond()%1000 != 0 {
		return 0, false
	}
	return at.UTC().AddDate(year-alike, 0, 0).UnixMicro(), true
}

// counted is a date or a time that is written as a number of units.
func counted(kind record.Kind, unit time.Duration) *shape {
	s := simple(kind)
	s.meaning = func(d format.Datum) (format.Datum, error) {
		n, err := strconv.ParseInt(string(d.Raw), 10, 64)
		if err != nil {
			return d, format.Problem("correct the message",
				"%s is not the whole number that its schema promises for a %s", format.Quote(d.Text()), kind)
		}
		if value, ok := count(n, kind, unit); ok {
			return format.Typed(&s.column, record.IntValue(value)), nil
		}
		return misfit(spell(n, kind, unit))
	}
	return s
}

// Debezium writes PostgreSQL's infinite dates as these, which lie beyond any that it has.
const (
	infiniteDays         = 2146033979
	negativeInfiniteDays = -2147472691
)

// count returns n as a type counts, unless the type cannot hold it.
func count(n int64, kind record.Kind, unit time.Duration) (int64, bool) {
	least := record.NegativeInfiniteTimestamp + 1
	most := record.InfiniteTimestamp - 1
	switch {
	case kind.CountsNanos():
		return n, true
	case kind == record.Date && n == infiniteDays:
		return record.InfiniteDate, true
	case kind == record.Date && n == negativeInfiniteDays:
		return record.NegativeInfiniteDate, true
	case kind == record.Date:
		return n, record.NegativeInfiniteDate < n && n < record.InfiniteDate
	case kind == record.Time:
		least = 0
		most = (24 * time.Hour).Microseconds()
	case n == jdbcInfinity || n == math.MaxInt64:
		return record.InfiniteTimestamp, true
	case n == jdbcNegativeInfinity || n == math.MinInt64:
		return record.NegativeInfiniteTimestamp, true
	}
	if unit == time.Nanosecond {
		return n / 1000, n%1000 == 0 && least <= n/1000 && n/1000 <= most
	}
	micros := unit.Microseconds()
	return n * micros, least/micros <= n && n <= most/micros
}

// spell writes what count refuses: times in nanoseconds, MySQL's times beyond a day, and far dates.
func spell(n int64, kind record.Kind, unit time.Duration) string {
	if kind == record.Date {
		return fmt.Sprintf("%d days after 1970", n)
	}
	perSecond := int64(time.Second / unit)
	seconds := n / perSecond
	nanos := n % perSecond * int64(unit)
	if kind != record.Time {
		return time.Unix(seconds, nanos).UTC().Format(time.RFC3339Nano)
	}
	sign := ""
	if n < 0 {
		sign = "-"
		seconds = -seconds
		nanos = -nanos
	}
	fraction := strings.TrimSuffix(strings.TrimRight(fmt.Sprintf(".%09d", nanos), "0"), ".")
	return fmt.Sprintf("%s%02d:%02d:%02d%s", sign, seconds/3600, seconds/60%60, seconds%60, fraction)
}

// decimalType is a string where a decimal would not hold every value.
func decimalType(precision, scale int) record.Type {
	if precision == 0 {
		precision = record.MaxPrecision
	}
	if precision < 1 || precision > record.MaxPrecision || scale < 0 || scale > precision {
		return record.Type{Kind: record.String}
	}
	return record.Type{Kind: record.Decimal, Precision: precision, Scale: scale}
}

func decimal(precision, scale int) *shape {
	s := &shape{column: decimalType(precision, scale)}
	s.meaning = func(d format.Datum) (format.Datum, error) {
		if d.Kind == format.Number { // The converter's decimal.format is NUMERIC.
			return d, nil
		}
		return unscaled(d, &s.column, scale)
	}
	return s
}

// unscaled reads the digits of a decimal, which are two's complement in base64.
func unscaled(d format.Datum, t *record.Type, scale int) (format.Datum, error) {
	data, err := base64.StdEncoding.AppendDecode(nil, d.Text())
	if err != nil || len(data) == 0 || len(data) > maxDecimalBytes || scale < -maxScale || scale > maxScale {
		return d, format.Problem("correct the message, or the column's declared type",
			"%s is not a decimal in base64", format.Quote(d.Text()))
	}
	n := record.Value(data).Decimal()
	if t.Kind == record.Decimal && len(data) <= 16 &&
		len(bytes.TrimPrefix(n.Append(nil, 10), []byte("-"))) <= t.Precision {
		return format.Typed(t, record.DecimalValue(n)), nil
	}
	if scale < 0 {
		n.Mul(n, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(-scale)), nil))
	}
	text := record.Type{Kind: record.Decimal, Scale: max(scale, 0)}.Format(record.DecimalValue(n))
	if t.Kind == record.Decimal {
		return misfit(text)
	}
	return exactText(text), nil
}

// variableDecimal reads {"scale": 2, "value": "BNI="}, a numeric with no fixed scale, as text.
func variableDecimal(d format.Datum) (format.Datum, error) {
	fields, err := format.Object(nil, d.Raw)
	if err != nil {
		return d, err
	}
	scale, err := strconv.Atoi(text(fields, "scale"))
	if err != nil {
		return d, format.Problem("correct the message", "the decimal %s has no scale", format.Quote(d.Raw))
	}
	return unscaled(format.Lookup(fields, "value"), &record.Type{Kind: record.String}, scale)
}
