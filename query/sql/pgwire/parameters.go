package pgwire

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/varve-cdc/varve/query/sql"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/pgcatalog"
	"github.com/varve-cdc/varve/record"
)

// An argument becomes a constant in the statement's text, and so prunes files as one that was written there does.
// Its bytes reach the text only through sql.Quote.

// parameter is one of a prepared statement.
type parameter struct {
	// oid is zero until the type is known.
	oid uint32

	// Column has no kind for a type that is taken as text.
	driver.Column

	// isDeclared says that the client has chosen the type.
	isDeclared bool
}

// anyDecimal stands for a numeric whose digits are not known.
var anyDecimal = record.Type{Kind: record.Decimal, Precision: record.MaxPrecision, Scale: 10}

func declared(oid uint32) parameter {
	p := parameter{oid: oid, isDeclared: true}
	p.Interval = oid == pgtype.IntervalOID
	for _, known := range pgcatalog.Types() {
		t := record.Type{Kind: known.Kind}
		if t.Kind == record.Decimal {
			t = anyDecimal
		}
		if oid == known.OID {
			p.Type = t
		} else if oid == known.ArrayOID && t.Kind != 0 {
			p.Type = record.Type{Kind: record.Array, Element: &t}
		}
	}
	return p
}

var (
	plainDecimal = regexp.MustCompile(`^[+-]?(\d*)(?:\.(\d*))?$`)

	// zoneAfterLocalTime is what PostgreSQL ignores in a timestamp without a zone, or a date. JDBC always sends one.
	zoneAfterLocalTime = regexp.MustCompile(`(:\d\d(?:\.\d+)?| )(?:Z|[+-]\d\d(?::\d\d){0,2})$`)
)

// argument returns a value as a constant.
func (p parameter) argument(value []byte, format int16) (string, error) {
	t := p.Type
	switch {
	case value == nil && (t.Kind == 0 || p.Interval):
		return "NULL", nil
	case value == nil:
		return sql.Literal(t, nil), nil
	case t.Kind == record.Binary:
		var bytes []byte
		if pgtype.NewMap().Scan(pgtype.ByteaOID, format, value, &bytes) != nil {
			return "", invalid(t)
		}
		return sql.Literal(t, append(record.Value{}, bytes...)), nil
	}
	text, err := p.asText(value, format)
	if err != nil {
		return "", err
	}
	cast := func(typeName string) string { return fmt.Sprintf("CAST(%s AS %s)", sql.Quote(text), typeName) }
	switch t.Kind {
	case 0, record.String:
		if p.Interval {
			return cast("interval"), nil
		}
		return sql.Quote(text), nil
	case record.Int, record.BigInt: // DuckDB would round a fraction.
		if _, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err != nil {
			return "", invalid(t)
		}
	case record.Decimal:
		return cast(decimalFor(text)), nil
	case record.Array:
		list, ok := sql.ListOf(text)
		if !ok || t.Element.Kind == record.Binary {
			return "", invalid(t)
		}
		if t.Element.Kind == record.Decimal {
			t.Element = &anyDecimal
		}
		return fmt.Sprintf("CAST(%s AS %s)", list, sql.TypeName(t)), nil
	case record.Timestamp, record.Date, record.Time:
		text = zoneAfterLocalTime.ReplaceAllString(text, "$1")
	case record.TimestampTZ:
		if !p.isDeclared && text != "" && (text[0] < '0' || text[0] > '9' || strings.HasSuffix(text, "ago")) {
			return sql.Quote(text), nil // as_of takes such a text.
		}
	}
	return cast(sql.TypeName(t)), nil
}

// asText returns PostgreSQL's text of a value.
func (p parameter) asText(value []byte, format int16) (string, error) {
	switch {
	case format == pgtype.TextFormatCode || p.Type.Kind == record.String && !p.Interval || p.oid == pgtype.JSONOID || p.oid == pgtype.TextOID:
	case p.oid == pgtype.JSONBOID && len(value) > 0:
		value = value[1:] // the version of the format
	default:
		types := pgtype.NewMap()
		known, ok := types.TypeForOID(p.oid)
		if !ok {
			return "", sql.Errorf(sql.FeatureNotSupported, "the type %d cannot be sent in binary", p.oid)
		}
		decoded, err := known.Codec.DecodeValue(types, p.oid, format, value)
		if err == nil {
			value, err = types.Encode(p.oid, pgtype.TextFormatCode, decoded, nil)
		}
		if err != nil {
			return "", invalid(p.Type)
		}
	}
	if !utf8.Valid(value) {
		return "", sql.Errorf(sql.InvalidEncoding, "it is not UTF-8")
	}
	return string(value), nil
}

// decimalFor returns a type that has all the digits of a number. The type of the column that it is compared with may not.
func decimalFor(text string) string {
	digits := plainDecimal.FindStringSubmatch(strings.TrimSpace(text))
	if digits == nil {
		if number, err := strconv.ParseFloat(text, 64); err == nil && strings.ContainsAny(text, "eE") {
			return decimalFor(strconv.FormatFloat(number, 'f', -1, 64))
		}
		return "double"
	}
	scale := len(digits[2])
	precision := max(len(digits[1])+scale, 1)
	if precision > record.MaxPrecision {
		return "double"
	}
	return fmt.Sprintf("decimal(%d, %d)", precision, scale)
}

func invalid(t record.Type) error { return sql.Errorf(sql.InvalidText, "it is not a valid %s", t) }
